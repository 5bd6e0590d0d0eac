"""Source models: one file per backbone, the training loop, and the saved model."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.models.backbone import Backbone

DEFAULT_BACKBONE = "ensemble"

BACKBONES: "Registry[Backbone]" = Registry(
    "backbone",
    {
        "ensemble": "tabtide.models.ensemble:Ensemble",
        "lightgbm": "tabtide.models.lightgbm:LightGBM",
        "xgboost": "tabtide.models.xgboost:XGBoost",
        "catboost": "tabtide.models.catboost:CatBoost",
        "mlp": "tabtide.models.mlp:MLP",
        "tabtransformer": "tabtide.models.tabtransformer:TabTransformer",
        "ft_transformer": "tabtide.models.ft_transformer:FTTransformer",
        "tabm": "tabtide.models.tabm:TabM",
        "tabnet": "tabtide.models.tabnet:TabNet",
        "tabr": "tabtide.models.tabr:TabR",
        "switchtab": "tabtide.models.switchtab:SwitchTab",
        "tangos": "tabtide.models.tangos:TANGOS",
        "tabpfn": "tabtide.models.tabpfn_v1:TabPFN",
        "tabpfn_v2": "tabtide.models.tabpfn:TabPFNv2",
        "atllm": "tabtide.language.atllm:ATLLM",
        "wrapped": "tabtide.models.wrapped.estimator:Estimator",
        "wrapped_module": "tabtide.models.wrapped.module:Module",
    },
    unlisted=("wrapped", "wrapped_module"),
)

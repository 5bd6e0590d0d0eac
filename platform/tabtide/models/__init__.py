"""Source models: one file per backbone, the training loop, and the saved model."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.models.backbone import Backbone

DEFAULT_BACKBONE = "ensemble"

BACKBONES: "Registry[Backbone]" = Registry(
    "backbone",
    {
        "ensemble": "tabtide.models.backbones.ensemble:Ensemble",
        "lightgbm": "tabtide.models.backbones.lightgbm:LightGBM",
        "xgboost": "tabtide.models.backbones.xgboost:XGBoost",
        "catboost": "tabtide.models.backbones.catboost:CatBoost",
        "mlp": "tabtide.models.backbones.mlp:MLP",
        "tabtransformer": "tabtide.models.backbones.tabtransformer:TabTransformer",
        "ft_transformer": "tabtide.models.backbones.ft_transformer:FTTransformer",
        "tabm": "tabtide.models.backbones.tabm:TabM",
        "tabnet": "tabtide.models.backbones.tabnet:TabNet",
        "tabr": "tabtide.models.backbones.tabr:TabR",
        "switchtab": "tabtide.models.backbones.switchtab:SwitchTab",
        "tangos": "tabtide.models.backbones.tangos:TANGOS",
        "tabpfn": "tabtide.models.backbones.tabpfn_v1:TabPFN",
        "tabpfn_v2": "tabtide.models.backbones.tabpfn_v2:TabPFNv2",
        "atllm": "tabtide.models.atllm.backbone:ATLLM",
        "wrapped": "tabtide.models.wrapped.estimator:Estimator",
        "wrapped_module": "tabtide.models.wrapped.module:Module",
        "wrapped_scores": "tabtide.models.wrapped.scores:ScoreColumns",
    },
    unlisted=("wrapped", "wrapped_module", "wrapped_scores"),
)

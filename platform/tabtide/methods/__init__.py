"""Test-time methods, one short file each. They know nothing of Ray, files or labels."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.methods.method import Method
    from tabtide.models.model import Model

DEFAULT_METHOD = "auto"

METHODS: "Registry[Method]" = Registry(
    "method",
    {
        "source": "tabtide.methods.source:Unadapted",
        "auto": "tabtide.methods.auto.method:Auto",
        "ot3a": "tabtide.methods.ot3a:OT3A",
        "ot3a_printed": "tabtide.methods.ot3a:PrintedOT3A",
        "pl": "tabtide.methods.pseudo_label:PseudoLabel",
        "ttt": "tabtide.methods.ttt:TTT",
        "tent": "tabtide.methods.tent:Tent",
        "eata": "tabtide.methods.eata:EATA",
        "sar": "tabtide.methods.sar:SAR",
        "lame": "tabtide.methods.lame:LAME",
        "ods": "tabtide.methods.ods:ODS",
        "ftat": "tabtide.methods.ftat:FTAT",
        "adaptable": "tabtide.methods.adaptable:AdapTable",
        "prior": "tabtide.methods.prior:DivideByPrior",
        "balanced": "tabtide.methods.balanced:Balanced",
        "em": "tabtide.methods.em:CalibratedEM",
        "bbse": "tabtide.methods.bbse:BBSE",
        "tuned": "tabtide.methods.tuned:Tuned",
        "distpfn": "tabtide.methods.distpfn:DistPFN",
        "online_platt": "tabtide.methods.online_platt:OnlinePlatt",
        "retrain": "tabtide.methods.retrain:PeriodicRetraining",
    },
)

_IMPORT_TORCH = frozenset({"pl", "ttt", "tent", "eata", "sar", "ftat", "adaptable"})


def default_methods(model: "Model") -> list[str]:
    """The methods that are prepared for a model, and compared on it, unless the user names others.

    For a wrapped estimator this leaves out the methods that import torch.
    """
    if model.backbone.trainable or model.backbone.is_network:
        return list(METHODS)
    return [name for name in METHODS if name not in _IMPORT_TORCH]

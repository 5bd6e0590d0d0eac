"""Tiny checkpoints with random weights, in the formats of TabPFN's makers. Nothing is fetched."""

import pytest
import torch

from tabtide.models.backbones.tabpfn_v1 import PriorFitted
from tabtide.models.training_loop import seeded


def first(folder):
    """Settings for `tabpfn`."""
    config = {"emsize": 8, "nhid_factor": 2, "nhead": 2, "nlayers": 1}
    config |= {"num_features": 100, "max_num_classes": 10}
    with seeded(0):
        state = {f"module.{name}": w for name, w in PriorFitted(config).state_dict().items()}
    return _settings(folder / "first.cpkt", (state, None, config))


def second(folder):
    """Settings for `tabpfn_v2`. Its ten outputs serve as classes, and as buckets of a quantity."""
    architecture = pytest.importorskip("tabpfn.architectures.tabpfn_v2")
    config = {"emsize": 8, "nhead": 2, "nlayers": 1, "max_num_classes": 10, "num_buckets": 10}
    with seeded(0):
        state = architecture.get_architecture(architecture.parse_config(config)[0]).state_dict()
        state = {name: torch.randn_like(w) / 3 if w.ndim == 2 else w for name, w in state.items()}
    state["criterion.borders"] = torch.linspace(-3, 3, 11)
    state["criterion.losses_per_bucket"] = torch.zeros(10)
    return _settings(folder / "second.ckpt", {"state_dict": state, "config": config})


def _settings(path, checkpoint):
    path.parent.mkdir(exist_ok=True)
    torch.save(checkpoint, path)
    return {"weights": str(path), "context": 40, "members": 1}

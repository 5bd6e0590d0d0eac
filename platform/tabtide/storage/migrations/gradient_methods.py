"""Migrations for the methods that adapt a copy of the network."""

from typing import Any

_SGD_STATE = ("momentum_buffer",)
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """A method's state, with each optimiser's state under the names that `torch.optim` uses."""
    return {name: _learner(part) if _is_learner(part) else part for name, part in state.items()}


def _is_learner(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() - {"awake"} == {"network", "optimiser"}


def _learner(learner: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had a list of tensors for each weight, and a cache of active units (`awake`)."""
    optimiser = {}
    for position, tensors in learner["optimiser"].items():
        names = _SGD_STATE if len(tensors) == 1 else _ADAM_STATE
        optimiser[position] = dict(zip(names, tensors, strict=True))
    return {"network": learner["network"], "optimiser": optimiser}

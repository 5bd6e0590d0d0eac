"""The backbone around a user's torch module, which gradient methods can adapt."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.target import Target
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.models.neural import Network, Neural
from tabtide.models.wrapped import fingerprint
from tabtide.models.wrapped.estimator import LEAST_PROBABILITY, Wrapped

MAX_INPUT = 1e15
"""Inputs are clipped here, so that their squares are finite in single precision."""


@dataclass(kw_only=True)
class Module(Wrapped, Neural):
    """A copy of a torch module that takes a matrix of the columns, in their own units."""

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        raise UnsupportedError("A wrapped module is given, not built.")

    def hold(self, estimator: Any) -> None:
        if not isinstance(estimator, nn.Module) or next(estimator.parameters(), None) is None:
            raise TabtideError(f"A {type(estimator).__name__} is not a torch module with weights.")
        module = copy.deepcopy(estimator)
        self.network = Network(Tapped(module), nn.Identity()).eval()
        rows = fingerprint.as_fills(self.schema, fingerprint.probes(self.schema))
        try:
            with torch.no_grad():
                answers = module(self.inputs(rows)).reshape(len(rows), -1)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise self._failure(rows, error) from error
        width, wanted = answers.shape[1], self.target.outputs
        if width != wanted and (width, wanted) != (1, 2):
            raise self._wrong_width(width)
        self.network.head = Reading(answers, self.target)

    def inputs(self, rows: Rows) -> Tensor:
        values = self.feed(rows).astype(np.float64, order="C").clip(-MAX_INPUT, MAX_INPUT)
        weight = next(self.network.parameters())
        return torch.as_tensor(values, dtype=weight.dtype, device=weight.device)


class Tapped(nn.Module):
    """Gives what enters a module's last linear layer, followed by the module's own outputs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        linear = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        seen: list[Tensor] = []
        if not linear:
            return self.module(x).reshape(len(x), -1).float()
        with linear[-1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            outputs = self.module(x)
        return torch.cat([part.reshape(len(x), -1) for part in (*seen[-1:], outputs)], 1).float()


class Reading(nn.Module):
    """Turns a module's outputs, the last of the features, into logits or a standardised number."""

    def __init__(self, sample: Tensor, target: Target) -> None:
        super().__init__()
        self.width, self.quantity = sample.shape[1], target.quantity
        whole = self.width == 1 or bool(((sample.sum(dim=1) - 1).abs() < 1e-3).all())
        self.probabilities = whole and bool(((sample >= 0) & (sample <= 1)).all())

    def forward(self, features: Tensor) -> Tensor:
        z = features[:, -self.width :]
        if (z.isnan() | z.isposinf()).any():
            raise TabtideError("The wrapped module's answers to some of these rows are not finite.")
        z = z.clamp(min=-MAX_INPUT)
        if self.quantity:
            return (z - self.quantity.mean) / self.quantity.scale
        if not self.probabilities:
            return F.pad(z, (1, 0)) if self.width == 1 else z
        p = torch.cat([1 - z, z], dim=1) if self.width == 1 else z
        return p.clamp(min=LEAST_PROBABILITY).log()

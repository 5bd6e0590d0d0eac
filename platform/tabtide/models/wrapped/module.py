"""The backbone around a user's torch module, which gradient methods can adapt."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.target import Target
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.models.neural import Network, Neural
from tabtide.models.wrapped import fingerprint
from tabtide.models.wrapped.backbone import LEAST_PROBABILITY, PredictionError, Wrapped, check_width
from tabtide.models.wrapped.containers import Container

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
        super().hold(estimator)
        self.module = copy.deepcopy(estimator)
        self.network = Network(FeaturesAndOutputs(self.module), nn.Identity()).eval()

    def prepare(self) -> None:
        rows = fingerprint.as_fills(self.schema, fingerprint.probes(self.schema))
        sample = self._call(self.model_inputs.frame(rows))
        self.network.head = OutputHead(sample, self.target)

    def answer(self, frame: pd.DataFrame, container: Container) -> np.ndarray:
        answers = self._call(frame).float()
        return OutputHead(answers, self.target)(answers).cpu().numpy()

    def inputs(self, rows: Rows) -> Tensor:
        return self._tensor(self.model_inputs.frame(rows))

    def _tensor(self, frame: pd.DataFrame) -> Tensor:
        values = frame.to_numpy(dtype=np.float64, na_value=np.nan).clip(-MAX_INPUT, MAX_INPUT)
        weight = next(self.network.parameters())
        values = np.ascontiguousarray(values)
        return torch.as_tensor(values, dtype=weight.dtype, device=weight.device)

    def _call(self, frame: pd.DataFrame) -> Tensor:
        try:
            with torch.no_grad():
                answers = self.module(self._tensor(frame)).reshape(len(frame), -1)
        except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise PredictionError(error) from error
        check_width(answers.shape[1], self.target)
        return answers


class FeaturesAndOutputs(nn.Module):
    """Returns the input of a module's last linear layer, followed by the module's outputs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        linear = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if not linear:
            return self.module(x).reshape(len(x), -1).float()
        features: list[Tensor] = []
        with linear[-1].register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
            outputs = self.module(x)
        parts = [part.reshape(len(x), -1) for part in (*features[-1:], outputs)]
        return torch.cat(parts, dim=1).float()


class OutputHead(nn.Module):
    """Turns a module's outputs, which end the features, into logits or a standardised number.

    A sample of the outputs tells whether they are probabilities or logits.
    """

    def __init__(self, sample: Tensor, target: Target) -> None:
        super().__init__()
        self.width = sample.shape[1]
        self.quantity = target.quantity
        sums_to_one = self.width == 1 or bool(((sample.sum(dim=1) - 1).abs() < 1e-3).all())
        self.takes_probabilities = sums_to_one and bool(((sample >= 0) & (sample <= 1)).all())

    def forward(self, features: Tensor) -> Tensor:
        z = features[:, -self.width :]
        if (z.isnan() | z.isposinf()).any():
            raise PredictionError("some of its answers are not finite.")
        z = z.clamp(min=-MAX_INPUT)
        if self.quantity:
            return (z - self.quantity.mean) / self.quantity.scale
        if not self.takes_probabilities:
            return F.pad(z, (1, 0)) if self.width == 1 else z
        p = torch.cat([1 - z, z], dim=1) if self.width == 1 else z
        return p.clamp(min=LEAST_PROBABILITY).log()

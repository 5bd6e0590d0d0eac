"""AdapTable: a shift-aware calibrator and a label distribution handler (Kim et al., 2024)."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.gradient import top_two_gap
from tabtide.methods.label_shift import validation_probabilities
from tabtide.methods.method import Context, Method
from tabtide.models.calibration import TINY, reweight
from tabtide.models.model import Model
from tabtide.models.output import Output, softmax
from tabtide.models.training_loop import seeded
from tabtide.registry import Positive, Share

GROUP = 64
"""Rows in a graph. The calibrator's width is tied to it, so a batch is cut into groups."""
WIDTH = 128
TRAINING_GROUPS = 32
TRAINING_STEPS = 96


@dataclass(kw_only=True)
class AdapTable(Method):
    """Sharpen the certain rows, soften the doubtful ones, and correct for a running class mix."""

    needs = ("classes", "summary")
    predicts = "before"
    state = ("running",)

    smoothing: Share = 0.1
    """The weight of earlier batches in the class mix."""
    max_temperature: Positive = 3.0
    """The authors' temperature grows without bound as the source nears balance."""

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, Any]:
        """The mean source row, and the weights of a calibrator trained on validation rows."""
        (rows, labels), p = validation_probabilities(model, source)
        order = np.random.default_rng(seed).permutation(len(rows))[: GROUP * TRAINING_GROUPS]
        rows = rows[order]
        centre = rows.dense.mean(axis=0)
        with seeded(seed), torch.enable_grad():
            calibrator = Calibrator(p.shape[1])
            calibrator.fit(_graphs(rows, centre), _logits(p[order]), labels[order], model.prior)
        return {"centre": centre, "calibrator": calibrator.state_dict()}

    def start(self, context: Context) -> None:
        super().start(context)
        self.prior, self.centre = self.model.prior, context.summary["centre"]
        with seeded(0):
            self.calibrator = Calibrator(len(self.prior)).requires_grad_(False)
        self.calibrator.load_state_dict(context.summary["calibrator"])
        imbalance = self.prior.max() / self.prior.min()
        self.temperature = min(1.5 * imbalance / (imbalance - 1 + 1e-6), self.max_temperature)
        self.running = np.full(len(self.prior), 1 / len(self.prior))

    def step(self, rows: Rows) -> Output:
        output = self.infer(rows)
        self.running = self._smoothed(output.scores)
        return output

    def infer(self, rows: Rows) -> Output:
        p = self.model.scores(rows)
        mix = self._smoothed(reweight(p, 1 / self.prior))
        logits = _logits(p)
        certainty = top_two_gap(self.calibrator(_graphs(rows, self.centre), logits).exp()).numpy()
        low, high = np.quantile(certainty, [0.25, 0.75])
        exponent = (certainty >= high).astype(float) - (certainty <= low)
        tempered = softmax(logits.numpy() * self.temperature ** exponent[:, None])
        scores = (tempered + reweight(tempered, mix / self.prior)) / 2
        return Output(scores, prior=mix)

    def _smoothed(self, p: np.ndarray) -> np.ndarray:
        return (1 - self.smoothing) * p.mean(axis=0) + self.smoothing * self.running


class Calibrator(nn.Module):
    """A temperature for each row, from its logits and its group's graph of columns."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.convolution = nn.Linear(GROUP, WIDTH)
        self.temperature = nn.Linear(WIDTH + classes, 1)
        nn.init.zeros_(self.temperature.weight)
        nn.init.constant_(self.temperature.bias, math.log(math.e - 1))  # a temperature of one

    def forward(self, graphs: Tensor, logits: Tensor) -> Tensor:
        """Calibrated log probabilities."""
        pooled = self.convolution(graphs).relu().mean(dim=1)
        shift = pooled.repeat_interleave(GROUP, dim=0)[: len(logits)]
        temperature = F.softplus(self.temperature(torch.cat([shift, logits], dim=1))) + 1e-3
        return (logits / temperature).log_softmax(dim=1)

    def fit(self, graphs: Tensor, logits: Tensor, labels: np.ndarray, prior: np.ndarray) -> None:
        """Minimise a class-balanced focal loss, and widen only the margins that are right."""
        optimiser = torch.optim.Adam(self.parameters(), lr=5e-3, weight_decay=5e-3, fused=True)
        weights = logits.new_tensor(1 / (len(prior) * prior[labels]))
        parts = (part.split(GROUP) for part in (logits, torch.from_numpy(labels), weights))
        groups = itertools.cycle(zip(graphs.split(1), *parts, strict=True))
        for graph, raw, truth, weight in itertools.islice(groups, TRAINING_STEPS):
            log_p = self(graph, raw)
            surprise, gap = F.nll_loss(log_p, truth, reduction="none"), top_two_gap(log_p.exp())
            focal = weight * (1 - torch.exp(-surprise)) ** 2 * surprise
            margin = torch.where(raw.argmax(dim=1) == truth, 1 - gap, gap)
            optimiser.zero_grad()
            (focal + 0.1 * margin).mean().backward()
            optimiser.step()


def _logits(p: np.ndarray) -> Tensor:
    log_p = np.log(p + TINY)
    return torch.from_numpy(log_p - log_p.mean(axis=1, keepdims=True)).float()


def _graphs(rows: Rows, centre: np.ndarray) -> Tensor:
    """Groups by columns by rows: each column's shift, spread along its correlations."""
    layout, shift = rows.schema.layout, rows.dense - centre
    # A category is one node: how much commoner the row's level is than a typical row's.
    categories = np.add.reduceat(shift * centre, layout.offsets, axis=1)
    values = torch.from_numpy(np.hstack([shift[:, : layout.flags.start], categories]))
    nodes = F.pad(values, (0, 0, 0, -len(rows) % GROUP)).unflatten(0, (-1, GROUP)).mT
    return torch.stack([_spread(group) for group in nodes])


def _spread(nodes: Tensor) -> Tensor:
    unit = F.normalize(nodes - nodes.mean(dim=1, keepdim=True), eps=1e-4)
    edges = (unit @ unit.T).abs().fill_diagonal_(1)
    scale = edges.sum(dim=1, keepdim=True).rsqrt()
    return scale * (edges @ (scale * nodes))

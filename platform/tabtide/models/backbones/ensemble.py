"""The default backbone: boosted trees, a linear model and an MLP, weighted on validation rows."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.data.masking import shared_masks
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Labelled, Source
from tabtide.data.target import Target
from tabtide.models.backbones.boosting import Examples, incomplete, weighted
from tabtide.models.backbones.discriminant import MixtureDiscriminant
from tabtide.models.backbones.ensemble_forests import EnsembleForests
from tabtide.models.backbones.linear import fit_linear
from tabtide.models.backbones.mlp import MLP
from tabtide.models.distributed import DistributedContext
from tabtide.models.neural import Network, task_loss
from tabtide.models.output import normalise, softmax
from tabtide.registry import Count
from tabtide.storage import serialisation

PRIOR_WEIGHTS = np.array([0.1, 0.4, 0.4, 0.1])
"""The weights of the plain forest, the masked forest, the linear model and the MLP, where the
validation rows have no preference. The middle two keep their ranking best under shift."""
PRIOR_STRENGTH_COMPLETE, PRIOR_STRENGTH_INCOMPLETE = 0.1, 0.02
"""How firmly the weights are held to `PRIOR_WEIGHTS`, for each kind of row."""
WEIGHTING_ROWS = 2048
MASK_PATTERNS = 128
DISCRIMINANT_WEIGHTS = np.linspace(0, 0.9, 10)
MIN_DISCRIMINANT_GAIN = 0.02
"""The share of the validation loss that the discriminant must save in order to be kept."""


@dataclass(kw_only=True)
class Ensemble(MLP):
    """LightGBM, a linear model and an MLP, averaged. Gradient methods adapt the MLP."""

    probe_rows: ClassVar[int] = 6144

    width: Count = 128
    patience: Count = 3
    rounds: Count = 300
    """The most boosting rounds."""

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        mlp = MLP(**{field.name: getattr(self, field.name) for field in dataclasses.fields(MLP)})
        mlp.fit(source, seed, distributed)
        self.network = _blended(mlp.network, source.target.outputs).eval()
        self._start(source.target)
        if distributed.rank:
            return  # only the first worker's model is kept
        self.forests.fit(source, seed, distributed)
        self.linear = fit_linear(source, self.masking, self.balanced, seed)

        complete = source.validation.sample(WEIGHTING_ROWS)
        # Few rows are weak evidence, however often they are copied.
        caution = 2 / len(complete.labels)
        weights, _ = self._fit_weights(mlp, complete, PRIOR_STRENGTH_COMPLETE + caution)
        self.weights = np.array([weights])
        if self.masking:
            masked = _masked_validation(complete, seed)
            weights, scores = self._fit_weights(mlp, masked, PRIOR_STRENGTH_INCOMPLETE + caution)
            self.weights = np.vstack([self.weights, weights])
            if source.target.classes:
                self._fit_discriminant(source, masked, scores, seed)

    def _start(self, target: Target) -> None:
        self.target = target
        self.forests = EnsembleForests(
            rounds=self.rounds, masking=self.masking, balanced=self.balanced
        )
        self.discriminant: MixtureDiscriminant | None = None
        self.discriminant_weight = 0.0
        self._memo_key = object()

    def _fit_weights(
        self, mlp: MLP, validation: Labelled, prior_strength: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The four members' weights for such rows, and their weighted scores."""
        rows = validation.rows
        members = np.array([*self._frozen(rows), self._scores(mlp.outputs(rows))], dtype=float)
        examples = weighted(validation, self.target, self.balanced)
        weights = best_weights(members, examples, prior_strength)
        return weights, np.tensordot(weights, members, axes=1)

    def _fit_discriminant(
        self, source: Source, masked: Labelled, scores: np.ndarray, seed: int
    ) -> None:
        """Add a discriminant for rows that lack columns, if it clearly improves on `scores`."""
        classes = self.target.outputs
        discriminant = MixtureDiscriminant.fit(source.train, classes, seed)
        if discriminant is None:
            return
        rows, labels, row_weights = weighted(masked, self.target, self.balanced)
        true_class = np.arange(len(labels)), labels
        own, others = discriminant.probabilities(rows, classes)[true_class], scores[true_class]
        mixed = others + DISCRIMINANT_WEIGHTS[:, None] * (own - others)
        losses = np.average(-np.log(mixed + 1e-12), axis=1, weights=row_weights)
        if losses.min() < (1 - MIN_DISCRIMINANT_GAIN) * losses[0]:
            self.discriminant = discriminant
            self.discriminant_weight = float(DISCRIMINANT_WEIGHTS[losses.argmin()])

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        return _blended(super().build(layout, outputs), outputs)

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        # The trees have seen the training rows, so the MLP must learn them without their help.
        return task_loss(network.head.head(network.body.body(super().inputs(rows))), labels)

    def inputs(self, rows: Rows) -> Tensor:
        """Dense rows, then the other members' weighted sum, then the MLP's weight."""
        inputs = rows.memo(self._memo_key, lambda: self._inputs(rows))
        return torch.from_numpy(inputs).to(self.device)

    def _inputs(self, rows: Rows) -> np.ndarray:
        weights = self.weights[(incomplete(rows) & self.masking).astype(int)]
        others = np.einsum("rm,mro->ro", weights[:, :-1], self._frozen(rows))
        mlp_weight = weights[:, -1:]
        if self.discriminant is not None and rows.absent is not None:
            chosen = np.flatnonzero(rows.absent.any(axis=1))
            probabilities = self.discriminant.probabilities(rows[chosen], self.target.outputs)
            others[chosen] += self.discriminant_weight * (probabilities - others[chosen])
            mlp_weight[chosen] *= 1 - self.discriminant_weight
        return np.concatenate([rows.dense, others, mlp_weight], axis=1, dtype=np.float32)

    def _frozen(self, rows: Rows) -> list[np.ndarray]:
        """The scores of the members that no method changes."""
        linear = rows.dense @ self.linear[:-1] + self.linear[-1]
        return [self._scores(outputs) for outputs in (*self.forests.both(rows), linear)]

    def _scores(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs) if self.target.classes else outputs

    def features(self, rows: Rows) -> np.ndarray:
        return super().features(rows)[:, : self.width]

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.forests.save(folder)
        (folder / "blend.safetensors").write_bytes(serialisation.pack((self.linear, self.weights)))
        if self.discriminant is not None:
            stored = self.discriminant._asdict() | {"weight": self.discriminant_weight}
            (folder / "discriminant.safetensors").write_bytes(serialisation.pack(stored))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        super().load(folder, schema, target)
        self._start(target)
        self.forests.load(folder, schema, target)
        blend = serialisation.unpack((folder / "blend.safetensors").read_bytes())
        self.linear, self.weights = blend
        if (folder / "discriminant.safetensors").exists():
            stored = serialisation.unpack((folder / "discriminant.safetensors").read_bytes())
            self.discriminant_weight = stored.pop("weight")
            self.discriminant = MixtureDiscriminant(**stored)


def best_weights(members: np.ndarray, examples: Examples, prior_strength: float) -> np.ndarray:
    """The weights that minimise the logarithm of the mixture's loss, under a Dirichlet prior.

    `members` holds their scores, as members by rows by outputs.
    """
    _, labels, row_weights = examples
    classifies = members.shape[2] > 1
    # Each member's probability of the true class, or else its error.
    parts = members[:, np.arange(len(labels)), labels] if classifies else members[:, :, 0] - labels

    def cost(log_weights: np.ndarray) -> float:
        weights = normalise(np.exp(log_weights))
        losses = -np.log(weights @ parts + 1e-12) if classifies else (weights @ parts) ** 2
        mean_loss = np.average(losses, weights=row_weights)
        return np.log(mean_loss + 1e-9) - prior_strength * PRIOR_WEIGHTS @ np.log(weights)

    bounds = [(-12, 4)] * len(PRIOR_WEIGHTS)
    return normalise(np.exp(scipy.optimize.minimize(cost, np.log(PRIOR_WEIGHTS), bounds=bounds).x))


def _masked_validation(validation: Labelled, seed: int) -> Labelled:
    """Copies of the rows that lack columns. They share patterns, as the rows of a batch do."""
    rng = np.random.default_rng(seed)
    chosen = np.resize(rng.permutation(len(validation.labels)), WEIGHTING_ROWS)
    masks = shared_masks(len(chosen), len(validation.rows.schema.columns), MASK_PATTERNS, rng)
    return Labelled(validation.rows[chosen].masked(masks), validation.labels[chosen])


def _blended(mlp: Network, outputs: int) -> Network:
    return Network(PassThrough(mlp.body, outputs + 1), Blend(mlp.head, outputs + 1))


class PassThrough(nn.Module):
    """The MLP's body, beside which the last inputs pass unchanged."""

    def __init__(self, body: nn.Module, passed: int) -> None:
        super().__init__()
        self.body, self.passed = body, passed

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.body(x[:, : -self.passed]), x[:, -self.passed :]], dim=1)


class Blend(nn.Module):
    """The MLP's head, whose weighted scores complete the other members' sum."""

    def __init__(self, head: nn.Module, passed: int) -> None:
        super().__init__()
        self.head, self.passed = head, passed

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.head(x[:, : -self.passed])
        others, weight = x[:, -self.passed : -1], x[:, -1:]
        if outputs.shape[1] == 1:
            return others + weight * outputs
        return (others + weight * outputs.softmax(dim=1)).clamp(min=1e-12).log()

"""The default backbone: boosted trees, a linear model and an MLP, weighted on validation rows."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.models.backbones.boosting import Examples, lacking, masked_copies, weighted
from tabtide.models.backbones.lightgbm import LightGBM
from tabtide.models.backbones.linear import fit_linear
from tabtide.models.backbones.mlp import MLP
from tabtide.models.distributed import DistributedContext
from tabtide.models.neural import Network, task_loss
from tabtide.models.output import normalise, softmax
from tabtide.registry import Count
from tabtide.storage import serialisation

TRUST = np.array([0.1, 0.4, 0.4, 0.1])
"""The weights of the plain forest, the masked forest, the linear model and the MLP, where the
validation rows have no preference. The middle two keep their ranking best under shift."""
PULL_WHOLE, PULL_LACKING = 0.1, 0.02
"""How hard the weights are held to `TRUST`, for complete rows and for those that lack cells."""
WEIGHING_ROWS = 4096


@dataclass(kw_only=True)
class Ensemble(MLP):
    """LightGBM, a linear model and an MLP, averaged. Gradient methods adapt the MLP."""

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
        whole = source.validation.sample(WEIGHING_ROWS)
        masked = masked_copies(whole, 2 * WEIGHING_ROWS, np.random.default_rng(seed), complete=0)
        routes = [(whole, PULL_WHOLE), (masked, PULL_LACKING)][: 1 + self.masking]
        shares = []
        for part, pull in routes:
            members = [*self._frozen(part.rows), self._scores(mlp.outputs(part.rows))]
            examples = weighted(part, source.target, self.balanced)
            # Few rows are weak evidence, however often they are copied.
            shares.append(weigh(members, examples, pull + 2 / len(whole.labels)))
        self.shares = np.array(shares)

    def _start(self, target: Target) -> None:
        self.target, self._token = target, object()
        self.forests = LightGBM(rounds=self.rounds, masking=self.masking, balanced=self.balanced)

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        return _blended(super().build(layout, outputs), outputs)

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        # The trees have seen the training rows, so the MLP must learn them without their help.
        return task_loss(network.head.head(network.body.body(super().inputs(rows))), labels)

    def inputs(self, rows: Rows) -> Tensor:
        """Dense rows, then the other members' weighted sum, then the MLP's weight."""
        return torch.from_numpy(rows.memo(self._token, lambda: self._carry(rows))).to(self.device)

    def _carry(self, rows: Rows) -> np.ndarray:
        shares = self.shares[(lacking(rows) & self.masking).astype(int)]
        rest = np.einsum("rm,mro->ro", shares[:, :-1], self._frozen(rows))
        return np.concatenate([rows.dense, rest, shares[:, -1:]], axis=1, dtype=np.float32)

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
        (folder / "blend.safetensors").write_bytes(serialisation.pack((self.linear, self.shares)))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        super().load(folder, schema, target)
        self._start(target)
        self.forests.load(folder, schema, target)
        self.linear, self.shares = serialisation.unpack((folder / "blend.safetensors").read_bytes())


def weigh(members: list[np.ndarray], examples: Examples, pull: float) -> np.ndarray:
    """The weights that minimise the log of the mixture's loss, plus their distance from `TRUST`."""
    _, labels, weights = examples
    scores, classifies = np.array(members, dtype=float), members[0].shape[1] > 1
    parts = scores[:, np.arange(len(labels)), labels] if classifies else scores[:, :, 0] - labels

    def cost(log_shares: np.ndarray) -> float:
        shares = normalise(np.exp(log_shares))
        losses = -np.log(shares @ parts + 1e-12) if classifies else (shares @ parts) ** 2
        return np.log(np.average(losses, weights=weights) + 1e-9) - pull * TRUST @ np.log(shares)

    best = scipy.optimize.minimize(cost, np.log(TRUST), bounds=[(-12, 4)] * len(TRUST))
    return normalise(np.exp(best.x))


def _blended(mlp: Network, outputs: int) -> Network:
    return Network(Carrier(mlp.body, outputs + 1), Blend(mlp.head, outputs + 1))


class Carrier(nn.Module):
    """The MLP's body, past which the last inputs are carried unchanged."""

    def __init__(self, body: nn.Module, carried: int) -> None:
        super().__init__()
        self.body, self.carried = body, carried

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.body(x[:, : -self.carried]), x[:, -self.carried :]], dim=1)


class Blend(nn.Module):
    """The MLP's head, whose weighted scores complete the sum that was carried."""

    def __init__(self, head: nn.Module, carried: int) -> None:
        super().__init__()
        self.head, self.carried = head, carried

    def forward(self, x: Tensor) -> Tensor:
        outputs, rest, share = self.head(x[:, : -self.carried]), x[:, -self.carried : -1], x[:, -1:]
        if outputs.shape[1] == 1:
            return rest + share * outputs
        return (rest + share * outputs.softmax(dim=1)).clamp(min=1e-12).log()

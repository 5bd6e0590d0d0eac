"""Test-time training (Sun et al., 2020), with VIME's proxy task (Yoon et al., 2020)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.gradient import Descent
from tabtide.methods.method import Context
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.models.neural import Neural, task_loss
from tabtide.models.training_loop import Trainer, seeded

CORRUPTION = 0.15
RECONSTRUCTION_WEIGHT = 2.0
DECODER_WIDTH = 64


@dataclass(kw_only=True)
class TTT(Descent):
    """Go on learning to find and repair swapped cells, in a network that was trained to do so."""

    needs = ("classes", "network", "training", "summary")
    state = ("learner", "rng")
    costly = True

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, Tensor]:
        """The weights of a new network, trained by the backbone's recipe on both tasks."""
        backbone, rng = cast(Neural, model.backbone), np.random.default_rng(seed)

        def loss(network: TwoHeaded, rows: Rows, labels: Tensor) -> Tensor:
            proxy = network.proxy_loss(backbone, rows, rng)
            return backbone.loss(network.classifier, rows, labels) + proxy

        def score(network: TwoHeaded, rows: Rows, labels: Tensor) -> Tensor:
            return task_loss(network(backbone.inputs(rows)), labels)

        with seeded(seed):
            network = TwoHeaded(model)
            Trainer(
                network,
                backbone,
                loss,
                score,
                source,
                seed,
                DistributedContext(device=str(backbone.device)),
            ).run()
        return {name: weights.cpu() for name, weights in network.state_dict().items()}

    def _network(self, context: Context) -> nn.Module:
        with seeded(0):
            network = TwoHeaded(context.model)
        network.load_state_dict(context.summary)
        return network

    def start(self, context: Context) -> None:
        super().start(context)
        self.rng = np.random.default_rng(context.seed)

    def _choose(self, network: Any) -> Iterable[nn.Parameter]:
        return [*super()._choose(network.classifier.body), *network.decoder.parameters()]

    def _learn(self, rows: Rows) -> None:
        losses = self.learner.network.proxy_loss(self.model.backbone, rows, self.rng)
        self.learner.descend(losses.mean())


class TwoHeaded(nn.Module):
    """A new network of the model's kind, with a second head for the proxy task."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        backbone, schema = cast(Neural, model.backbone), model.schema
        self.classifier = backbone.build(schema.layout, model.target.outputs).to(backbone.device)
        blank = Rows(schema, np.full((1, len(schema.features)), np.nan))
        features = self.classifier.eval().body(backbone.inputs(blank)).numel()
        self.sizes = [len(schema.columns), schema.layout.width]
        self.decoder = nn.Sequential(
            nn.Flatten(),
            nn.Linear(features, DECODER_WIDTH),
            nn.ReLU(),
            nn.Linear(DECODER_WIDTH, sum(self.sizes)),
        ).to(backbone.device)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x)

    def proxy_loss(self, backbone: Neural, rows: Rows, rng: np.random.Generator) -> Tensor:
        """Each row's loss at telling which cells were swapped, and at restoring the row."""
        corrupted, changed = corrupt(rows, rng)
        decoded = self.decoder(self.classifier.body(backbone.inputs(corrupted)))
        flags, restored = decoded.split(self.sizes, dim=1)
        found = F.binary_cross_entropy_with_logits(
            flags, flags.new_tensor(changed), reduction="none"
        )
        error = (restored - restored.new_tensor(rows.dense)) ** 2
        return found.mean(dim=1) + RECONSTRUCTION_WEIGHT * error.mean(dim=1)


def corrupt(rows: Rows, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
    """Swap some cells for others of their column, and say which of them really changed."""
    schema, own = rows.schema, np.arange(len(rows))[:, None]
    shape = (len(rows), len(schema.columns))
    donors = np.where(rng.random(shape) < CORRUPTION, rng.integers(len(rows), size=shape), own)
    cells = np.take_along_axis(rows.cells, donors[:, schema.owners], axis=0)
    old, new = rows.cells[:, schema.starts], cells[:, schema.starts]
    return Rows(schema, cells), (old != new) & ~(np.isnan(old) & np.isnan(new))

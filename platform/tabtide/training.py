"""From source rows to a model that is ready for adaptation."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from tabtide.checks import absence_cost, renames
from tabtide.data.source import Source
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.registry import Choice


@dataclass(frozen=True)
class TrainingTask:
    """One model to train: the same call in this process and on each worker of Ray Train."""

    source: Source
    backbone: Choice
    seed: int
    summaries: Collection[str]
    """The summaries to prepare, as `summary_keys` names them."""
    checkpoint: Path | None = None
    """A file in which Ray Train keeps its progress, for a driver that is started again."""

    def run(self, distributed: DistributedContext) -> Model:
        """Train with the team. Only the first worker's model gets the summaries."""
        backbone = BACKBONES.create(self.backbone)
        backbone.fit(self.source, self.seed, distributed)
        model = Model(self.source.schema, self.source.target, backbone)
        if distributed.rank == 0:
            prepare(model, self.source, self.summaries, self.seed)
        return model


def summary_keys(methods: Iterable[str], imputers: Iterable[str]) -> list[str]:
    """The keys under which a model holds what these imputers and methods prepare."""
    return [*(f"imputer/{name}" for name in imputers), *(f"method/{name}" for name in methods)]


def default_summaries(also: Iterable[str] = ()) -> list[str]:
    """The summaries of absent columns, of every cheap method, and of the methods in `also`."""
    also = [name for name in also if METHODS[name]]
    methods = [name for name in METHODS if name in also or not METHODS[name].costly]
    return [absence_cost.KEY, renames.KEY, *summary_keys(methods, IMPUTERS)]


def prepare(model: Model, source: Source, keys: Iterable[str], seed: int) -> None:
    """Give the model those of the summaries that it lacks."""
    for key in keys:
        if key in model.summaries:
            continue
        kind, name = key.split("/", 1)
        if key == absence_cost.KEY:
            budget = model.backbone.probe_rows
            model.summaries[key] = absence_cost.prepare(model.scores, source, budget)
        elif key == renames.KEY:
            model.summaries[key] = renames.prepare(source)
        elif kind == "imputer":
            model.summaries[key] = IMPUTERS[name].prepare(source)
        elif METHODS[name].obstacle(model):
            model.summaries[key] = None
        else:
            model.summaries[key] = METHODS[name].prepare(model, source, seed)

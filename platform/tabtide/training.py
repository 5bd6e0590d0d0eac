"""From source rows to a model that is ready for adaptation."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabtide.checks import absence_cost, reference, renames
from tabtide.data.calibration_rows import split_calibration
from tabtide.data.source import Source
from tabtide.decisions import conformal
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS, default_methods
from tabtide.models import BACKBONES
from tabtide.models.calibration import calibrate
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
    """A folder for Ray Train's checkpoints, from which a driver that is started again resumes."""

    def run(self, distributed: DistributedContext) -> Model:
        """Train on one of the workers. Only the first worker's model gets the summaries."""
        backbone = BACKBONES.create(self.backbone)
        source = self.source
        if conformal.KEY in self.summaries:  # intervals need rows that did not tune the model
            source, _ = split_calibration(source)
        backbone.fit(source, self.seed, distributed)
        model = Model(self.source.schema, self.source.target, backbone)
        if distributed.rank == 0:
            prepare(model, self.source, self.summaries, self.seed)
        return model


def summary_keys(methods: Iterable[str], imputers: Iterable[str]) -> list[str]:
    """The keys under which a model holds what these imputers and methods prepare."""
    return [*(f"imputer/{name}" for name in imputers), *(f"method/{name}" for name in methods)]


def default_summaries(also: Iterable[str] = (), model: Model | None = None) -> list[str]:
    """The summaries for the checks, intervals, imputers, cheap methods, and methods in `also`.

    With a `model`, only its `default_methods` are among the cheap ones.
    """
    offered = default_methods(model) if model else METHODS
    methods = [name for name in offered if not METHODS[name].costly]
    methods += [name for name in also if METHODS[name] and name not in methods]
    checks = [absence_cost.KEY, renames.KEY, reference.KEY]
    return [*checks, conformal.KEY, *summary_keys(methods, IMPUTERS)]


def prepare(model: Model, source: Source, keys: Iterable[str], seed: int) -> None:
    """Give the model those of the summaries that it lacks."""
    for key in keys:
        if key not in model.summaries:
            model.summaries[key] = _summary(key, model, source, seed)


def _summary(key: str, model: Model, source: Source, seed: int) -> Any:
    if key == absence_cost.KEY:
        return absence_cost.prepare(model.scores, source, model.backbone.probe_rows)
    if key == renames.KEY:
        return renames.prepare(source)
    if key == reference.KEY:
        return reference.prepare(source)
    kind, name = key.split("/", 1)
    if kind == "imputer":
        return IMPUTERS[name].prepare(source)
    calibrate(model, source)
    if key == conformal.KEY:
        return conformal.prepare(model, source, seed)
    method = METHODS[name]
    return None if method.obstacle(model) else method.prepare(model, source, seed)

"""Trained models on disk, by key: each is trained once for its data, split and settings."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from tabtide import storage
from tabtide.data.tasks import Task
from tabtide.errors import UnsupportedError
from tabtide.experiments.executor import Executor
from tabtide.experiments.plan import Run, task_source
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from tabtide.training import TrainingTask, prepare, summary_keys

CHECKPOINT = "checkpoint.safetensors"


class ModelStore:
    """A folder of models, which several jobs may share."""

    def __init__(self, folder: Path, tasks: Mapping[str, Task]) -> None:
        self.folder = folder.expanduser()
        self.refused: dict[str, UnsupportedError] = {}
        """Why a model could not be trained, by its key."""
        self._source = lru_cache(maxsize=1)(lambda name: task_source(tasks[name]))

    def missing(self, runs: Iterable[Run]) -> dict[str, list[Run]]:
        """The runs of each model that is still to be trained."""
        grouped = by_model(runs).items()
        return {
            k: group for k, group in grouped if not (self.folder / k / storage.MANIFEST).exists()
        }

    def train(self, runs: Iterable[Run], executor: Executor, done: Callable[[], None]) -> None:
        """Train the models that the runs need and the folder lacks."""

        def trainings() -> Iterator[tuple[str, TrainingTask]]:
            for key, group in self.missing(runs).items():
                run, checkpoint = group[0], self.folder / key / CHECKPOINT
                source = self._source(run.task)
                try:
                    BACKBONES.create(run.backbone).check(source)
                except UnsupportedError as reason:
                    self.refused[key] = reason
                    done()
                else:
                    yield (
                        key,
                        TrainingTask(source, run.backbone, run.seed, _needs(group), checkpoint),
                    )

        for key, model in executor.train(trainings()):
            with self._lock(key):
                model.save(self.folder / key)
            (self.folder / key / CHECKPOINT).unlink(missing_ok=True)
            done()

    def load(self, runs: list[Run]) -> Model:
        """The model that these runs share, first given any summary that they need and it lacks."""
        run = runs[0]
        with self._lock(run.model_key):
            model = Model.read(storage.opening(self.folder / run.model_key)[1])
            if lacking := [key for key in _needs(runs) if key not in model.summaries]:
                prepare(model, self._source(run.task), lacking, run.seed)
                model.save(self.folder / run.model_key)
        return model

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.folder / key / ".lock")


def by_model(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Group runs by the model that they use."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.model_key, []).append(run)
    return groups


def _needs(runs: list[Run]) -> list[str]:
    methods, imputers = ({r.method["name"] for r in runs}, {r.imputer["name"] for r in runs})
    return summary_keys(sorted(methods), sorted(imputers))

"""Trained models on disk, by key: each is trained once for its data, split and settings."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from tabtide import storage
from tabtide.checks import absence_cost, reference
from tabtide.data.tasks import Task
from tabtide.decisions import conformal
from tabtide.errors import UnsupportedError
from tabtide.experiments.executor import Executor
from tabtide.experiments.fingerprints import code_digest
from tabtide.experiments.plan import Run, task_source
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from tabtide.training import TrainingTask, prepare, summary_keys

SUMMARY_CODE = "store/code"
"""Among a stored model's summaries: for each of the others, a hash of the code that made it."""


class ModelStore:
    """A folder of models, which several jobs may share."""

    def __init__(self, folder: Path, tasks: Mapping[str, Task], checkpoints: Path) -> None:
        """`checkpoints` is a folder of this job's own, for the progress of unfinished models."""
        self.folder, self.checkpoints = folder.expanduser(), checkpoints
        self.refused: dict[str, UnsupportedError] = {}
        """Why a model could not be trained, by its key."""
        self._source = lru_cache(maxsize=1)(lambda name: task_source(tasks[name]))

    def missing(self, runs: Iterable[Run]) -> dict[str, list[Run]]:
        """The runs of each model that is still to be trained."""
        missing = {}
        for key, group in by_model(runs).items():
            if not (self.folder / key / storage.MANIFEST).exists():
                missing[key] = group
        return missing

    def train(self, runs: Iterable[Run], executor: Executor, done: Callable[[], None]) -> None:
        """Train the models that the runs need and the folder lacks, and call `done` for each."""
        missing = self.missing(runs)
        for key, model in executor.train(self._trainings(missing, done)):
            model.summaries[SUMMARY_CODE] = needed_summaries(missing[key])
            with storage.lock(self.folder / key / ".lock"):
                model.save(self.folder / key)
            shutil.rmtree(self.checkpoints / key, ignore_errors=True)
            done()

    def _trainings(
        self, missing: dict[str, list[Run]], done: Callable[[], None]
    ) -> Iterator[tuple[str, TrainingTask]]:
        for key, group in missing.items():
            run = group[0]
            source = self._source(run.task)
            try:
                BACKBONES.create(run.backbone).check(source)
            except UnsupportedError as reason:
                self.refused[key] = reason
                done()
                continue
            summaries = list(needed_summaries(group))
            checkpoints = self.checkpoints / key
            yield key, TrainingTask(source, run.backbone, run.seed, summaries, checkpoints)

    def load(self, runs: list[Run]) -> Model:
        """The model that these runs share, with the summaries that their code makes today."""
        run = runs[0]
        folder = self.folder / run.model_key
        needed = needed_summaries(runs)
        with storage.lock(folder / ".lock"):
            model = storage.load(folder, lambda kind, contents: Model.read(contents))
            made_by = model.summaries.get(SUMMARY_CODE, {})
            stale = [key for key, code in needed.items() if made_by.get(key) != code]
            if stale:
                for key in stale:
                    model.summaries.pop(key, None)
                prepare(model, self._source(run.task), stale, run.seed)
                model.summaries[SUMMARY_CODE] = made_by | needed
                model.save(folder)
        return model


def by_model(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Group runs by the model that they use."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.model_key, []).append(run)
    return groups


def needed_summaries(runs: Iterable[Run]) -> dict[str, str]:
    """The keys of the summaries that runs need, each with a hash of the code that makes it."""
    runs = list(runs)
    needed: dict[str, str] = {}
    if any(run.checks_columns for run in runs):
        needed[reference.KEY] = code_digest(reference.prepare)
        needed[absence_cost.KEY] = code_digest(absence_cost.prepare)
    if any(run.calibration_rows for run in runs):
        needed[conformal.KEY] = code_digest(conformal.prepare)
    for name in sorted({run.imputer["name"] for run in runs}):
        needed |= dict.fromkeys(summary_keys([], [name]), code_digest(IMPUTERS[name]))
    for name in sorted({run.method["name"] for run in runs}):
        needed |= dict.fromkeys(summary_keys([name], []), code_digest(METHODS[name]))
    return needed

"""A sweep as an ordinary Ray Tune experiment, which is kept in the output folder's `tune`."""

import gc
import math
import os
import shutil
import socket
from collections import deque
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from tabtide import storage
from tabtide.cluster.environment import environment
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.errors import TabtideError, require
from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.output_folder import MARK
from tabtide.experiments.sweeps import search
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.experiments.sweeps.trial_runner import RUNGS, TrialRunner

EXPERIMENT = "tune"
TRIAL_RETRIES = 2
"""How often Tune starts a trial again after its actor has died."""
_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would return as if an interrupted sweep had ended
    "RAY_AIR_NEW_OUTPUT": "0",  # it prints a banner however quiet it is told to be
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
_on_result: ContextVar[search.OnResult | None] = ContextVar("on_result", default=None)


class SweepTrainable(tune.Trainable):
    """Each step scores a trial up to its next rung. A reused actor keeps its runner's cache."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self.runner: TrialRunner = shared["runner"]
        self.reset_config(config)
        self.thread_limits = ExitStack()
        self.thread_limits.enter_context(limited_threads(self.runner.spec.threads))
        gc.freeze()  # or each full collection would walk through all of torch's objects

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.results = self.runner.results(new_config)
        return True

    def step(self) -> dict[str, Any]:
        return next(self.results)


class ForwardResults(tune.Callback):
    """Hands each result to the running sweep, which stores it.

    It is named in RAY_TUNE_CALLBACKS and not in the `RunConfig`, so that Tune does not store it
    with the experiment. That also spares the import of MLflow, which any callback there causes.
    """

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        on_result = _on_result.get()
        if on_result:
            on_result(trial.config, result)


class LaggedOptunaSearch(OptunaSearch):
    """Gives Optuna the trials' scores in their order, each `TPE_LAG` trials late."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.untold: deque[str] = deque()
        self.ended: dict[str, tuple[dict[str, Any] | None, bool]] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self.untold) == search.TPE_LAG:
            if self.untold[0] not in self.ended:
                return None
            oldest = self.untold.popleft()
            super().on_trial_complete(oldest, *self.ended.pop(oldest))
        self.untold.append(trial_id)
        return super().suggest(trial_id)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Optuna needs no intermediate scores, since early stopping is Tune's."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        score = result[self.metric] if result else math.nan
        failed = math.isnan(score)
        self.ended[trial_id] = (None if failed else {self.metric: score}, failed)


def search_on_tune(runner: TrialRunner, out: Path, on_result: search.OnResult) -> list[Trial]:
    """Run a sweep's trials on Tune, or resume them. Ray must be connected."""
    spec, folder = runner.spec, out.resolve() / EXPERIMENT
    room = capacity(WorkerResources(spec.threads, spec.gpus))
    actors = min(spec.parallel or room, room, spec.count())
    trainable = tune.with_resources(
        tune.with_parameters(SweepTrainable, runner=runner), {"cpu": spec.threads, "gpu": spec.gpus}
    )
    key, key_file = _experiment_key(runner, folder, actors), out / MARK / "tune.json"
    if folder.exists() and not key_file.exists():
        raise TabtideError(f"{out} has {EXPERIMENT!r}, not from tabtide. Choose another folder.")

    callbacks = f"{os.getenv('RAY_TUNE_CALLBACKS', '')},{__name__}.{ForwardResults.__name__}"
    token = _on_result.set(on_result)
    try:
        with environment(_ENVIRONMENT | {"RAY_TUNE_CALLBACKS": callbacks}):
            grid = None
            if key_file.exists() and storage.read_json(key_file) == key and _has_state(folder):
                grid = tune.Tuner.restore(str(folder), trainable).fit()
            if grid is None or len(grid) != spec.count():
                shutil.rmtree(folder, ignore_errors=True)  # its scores remain in `runs`
                storage.write_json(key_file, key)
                grid = _tuner(trainable, spec, folder, actors).fit()
    finally:
        _on_result.reset(token)

    trials = [_trial(runner, grid[position]) for position in range(len(grid))]
    trials.sort(key=lambda trial: trial.number)
    if grid.num_errors or any(_raised(trial) for trial in trials):
        storage.write_json(key_file, None)  # a new experiment will try those trials again
    return trials


def _tuner(trainable: Any, spec: SweepSpec, folder: Path, actors: int) -> tune.Tuner:
    mode = "min" if spec.metric in LOWER_IS_BETTER else "max"
    searcher = LaggedOptunaSearch if spec.search == "optuna" else OptunaSearch
    space = partial(search.propose, spec)
    asha = ASHAScheduler(
        time_attr="ninths",
        grace_period=RUNGS[0],
        max_t=RUNGS[-1],
        reduction_factor=search.REDUCTION_FACTOR,
    )
    return tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            metric=spec.metric,
            mode=mode,
            search_alg=searcher(space, spec.metric, mode, sampler=search.sampler(spec)),
            scheduler=asha if spec.early_stopping else None,
            num_samples=spec.count(),
            max_concurrent_trials=actors,
            reuse_actors=True,
            trial_name_creator=_trial_name,
            trial_dirname_creator=_trial_name,
        ),
        run_config=tune.RunConfig(
            name=folder.name,
            storage_path=str(folder.parent),
            callbacks=_mlflow_callbacks(spec),
            failure_config=tune.FailureConfig(max_failures=TRIAL_RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )


def _mlflow_callbacks(spec: SweepSpec) -> list[tune.Callback]:
    if not spec.mlflow:
        return []
    require("mlflow", "mlflow")
    from ray.air.integrations.mlflow import MLflowLoggerCallback  # it imports MLflow

    tags = {"select": spec.select}
    return [MLflowLoggerCallback(spec.mlflow, experiment_name=spec.title, tags=tags)]


def _experiment_key(runner: TrialRunner, folder: Path, actors: int) -> str:
    """A hash of all that must be unchanged for Tune to resume an experiment.

    Tune's state is pickled. The host and the path are in the key so that the state in a folder
    which was copied from elsewhere is never read: a new experiment reuses its runs instead.
    """
    spec = runner.spec
    runs = []
    for entry in spec.methods:
        runs += [stream.run.with_method(entry, spec).key for stream in runner.streams]
    keys = spec.model_dump(mode="json", exclude={"provenance"})
    return storage.digest(keys, runs, actors, socket.gethostname(), folder, ray.__version__)


def _has_state(folder: Path) -> bool:
    """Whether an experiment got as far as saving its trials, which `can_restore` does not tell."""
    return tune.Tuner.can_restore(folder) and any(folder.glob("experiment_state-*.json"))


def _trial_name(trial: Any) -> str:
    return f"trial_{trial.config['trial']:05d}"


def _trial(runner: TrialRunner, result: tune.Result) -> Trial:
    assert result.config is not None
    if not result.error and result.metrics:
        return runner.trial(result.config, result.metrics)
    trial = Trial.from_config(runner.spec, result.config)
    trial.refusal = f"Its actor kept dying, perhaps for want of memory. See {result.path}."
    return trial


def _raised(trial: Trial) -> bool:
    return any("error" in outcome for outcome in trial.outcomes)

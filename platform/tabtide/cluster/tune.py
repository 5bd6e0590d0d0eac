"""A sweep as an ordinary Ray Tune experiment, which is kept in the output folder's `tune`."""

import gc
import math
import os
from collections import deque
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from tabtide.cluster.environment import environment
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.errors import TabtideError, require
from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.sweeps import search
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.experiments.sweeps.trial_runner import RUNGS, TrialRunner
from tabtide.experiments.sweeps.tune_folder import TuneFolder

TRIAL_RETRIES = 2
"""How often Tune starts a trial again after its actor has died."""
MAX_LOST_TRIALS = 8
"""Trials in a row that may be lost in this way, before the cluster itself is to blame."""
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


class SweepCallback(tune.Callback):
    """Hands each result to the running sweep, and ends a sweep in which no actor stays alive.

    It is named in RAY_TUNE_CALLBACKS and not in the `RunConfig`, so that Tune does not store it
    with the experiment. That also spares the import of MLflow, which any callback there causes.
    """

    lost_in_a_row = 0

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.lost_in_a_row += 1

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.lost_in_a_row >= MAX_LOST_TRIALS:
            raise TabtideError("Ray's actors keep dying; see the log above. Run again to resume.")

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.lost_in_a_row = 0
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
    spec = runner.spec
    room = capacity(WorkerResources(spec.threads, spec.gpus))
    actors = min(spec.parallel or room, room, spec.count())
    trainable = tune.with_resources(
        tune.with_parameters(SweepTrainable, runner=runner), {"cpu": spec.threads, "gpu": spec.gpus}
    )
    folder = TuneFolder(out, runner, actors)
    callbacks = f"{os.getenv('RAY_TUNE_CALLBACKS', '')},{__name__}.{SweepCallback.__name__}"
    token = _on_result.set(on_result)
    try:
        with environment(_ENVIRONMENT | {"RAY_TUNE_CALLBACKS": callbacks}):
            grid = None
            if folder.can_resume():
                grid = tune.Tuner.restore(str(folder.path), trainable).fit()
            if grid is None or len(grid) != spec.count():  # Tune could not read its state
                folder.start_anew()
                grid = _tuner(trainable, spec, folder.path, actors).fit()
    finally:
        _on_result.reset(token)

    trials = [_trial(runner, grid[position]) for position in range(len(grid))]
    trials.sort(key=lambda trial: trial.number)
    if grid.num_errors or any(trial.raised for trial in trials):
        folder.forbid_resuming()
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


def _trial_name(trial: Any) -> str:
    return f"trial_{trial.config['trial']:05d}"


def _trial(runner: TrialRunner, result: tune.Result) -> Trial:
    assert result.config is not None
    if not result.error and result.metrics:
        return runner.trial(result.config, result.metrics)
    trial = Trial.from_config(runner.spec, result.config)
    trial.refusal = f"Its actor kept dying, perhaps for want of memory. See {result.path}."
    return trial

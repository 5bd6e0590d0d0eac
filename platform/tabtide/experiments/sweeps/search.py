"""How trials are proposed, and the search of `--local`. On Ray, Tune conducts the search."""

import math
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.experiments.sweeps.trial_runner import RUNGS, TrialRunner

TPE_LAG = 16
"""TPE proposes a trial from the scores of the trials that are at least this many places earlier.

That many can run at once, and the proposals depend neither on timing nor on the number of actors.
"""
TPE_STARTUP_TRIALS = 8
REDUCTION_FACTOR = RUNGS[1] // RUNGS[0]

OnResult = Callable[[dict[str, Any], dict[str, Any]], None]
"""Takes a trial's config and one of its results."""
Search = Callable[[TrialRunner, Path, OnResult], list[Trial]]
"""Runs all trials of the sweep in an output folder, and returns them in the order of proposal."""


def propose(spec: SweepSpec, suggested: optuna.Trial) -> dict[str, Any]:
    """The config of a trial: one of those that the spec lists, or after them the sampler's."""
    number = suggested.number
    if number < len(spec.listed):
        method, point = spec.listed[number]
        entry = spec.methods.index(method)
    else:
        entry = suggested.suggest_categorical("method", range(len(spec.methods)))
        point = spec.searched(spec.methods[entry]).draw(suggested)
    return Trial(spec, number, entry, point).config()


def sampler(spec: SweepSpec) -> optuna.samplers.BaseSampler:
    """The Optuna sampler that draws the trials which the spec does not list."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if spec.search != "optuna":
        return optuna.samplers.RandomSampler(spec.search_seed)
    return optuna.samplers.TPESampler(
        seed=spec.search_seed, n_startup_trials=TPE_STARTUP_TRIALS, constant_liar=True
    )


def search_locally(runner: TrialRunner, out: Path, on_result: OnResult) -> list[Trial]:
    """Run one trial after another. Optuna's own ASHA stands in for Tune's."""
    spec, metric = runner.spec, str(runner.spec.metric)
    study = optuna.create_study(
        sampler=sampler(spec),
        pruner=optuna.pruners.SuccessiveHalvingPruner(RUNGS[0], REDUCTION_FACTOR),
        direction="minimize" if metric in LOWER_IS_BETTER else "maximize",
    )
    trials = []
    untold: deque[tuple[optuna.Trial, float]] = deque()
    for _ in range(spec.count()):
        if len(untold) == TPE_LAG:
            _tell(study, *untold.popleft())
        suggested = study.ask()
        config = propose(spec, suggested)
        for result in runner.results(config):
            if not result["done"]:
                suggested.report(result[metric], result["ninths"])
                result["done"] = suggested.should_prune()
            on_result(config, result)
            if result["done"]:
                break
        trials.append(runner.trial(config, result))
        untold.append((suggested, result[metric]))
    return trials


def _tell(study: optuna.Study, suggested: optuna.Trial, score: float) -> None:
    if math.isnan(score):
        study.tell(suggested, state=TrialState.FAIL)
    else:
        study.tell(suggested, score)

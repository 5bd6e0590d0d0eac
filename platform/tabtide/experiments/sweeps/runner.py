"""`tabtide sweep`: searches for the best trial, and tests it beside the defaults."""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from rich.progress import Progress

from tabtide.data.files.writing import write_table
from tabtide.decisions.objectives import describe_objective, objective_kind, parse_objective
from tabtide.errors import TabtideError, listing
from tabtide.evaluation.metrics import METRICS
from tabtide.experiments import output_folder, run_store
from tabtide.experiments.executor import Executor, limited_threads
from tabtide.experiments.plan import MAX_RUNS
from tabtide.experiments.runner import Connect, Experiment, in_process
from tabtide.experiments.sweeps import results
from tabtide.experiments.sweeps.search import Search, search_locally
from tabtide.experiments.sweeps.selection import (
    SelectionStream,
    check_selection,
    one_for_each_stream,
    selection_streams,
)
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial, best_trial, refuse_partial
from tabtide.experiments.sweeps.trial_runner import TrialRunner

_DECISION_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")


def run_sweep(
    spec: SweepSpec,
    out: Path,
    data: Path | None = None,
    connect: Connect = in_process,
    search: Search = search_locally,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Finish every trial of a sweep, and write the results. No stored run is played again."""
    experiment = Experiment(spec, out, data, progress)
    for task in experiment.tasks.values():
        check_selection(spec, task)
    count = spec.count() * len(one_for_each_stream(experiment.runs))
    if count > MAX_RUNS:
        raise TabtideError(f"The tuner has {count:,} runs; the limit is {MAX_RUNS:,}.")

    with output_folder.claim(out, "sweep"), connect(spec) as executor:
        experiment.train(experiment.runs, executor)
        if experiment.models.refused:
            raise next(iter(experiment.models.refused.values()))
        streams = list(selection_streams(spec, experiment))
        metric = _metric(spec, streams)
        spec = spec.model_copy(update={"metric": metric})

        runner = TrialRunner(spec, streams, run_store.finished_outcomes(out))
        advance = experiment.progress_bar("Trials", spec.count())
        with limited_threads(spec.threads):
            trials = search(runner, out, partial(_store_result, runner, out, advance))
        refuse_partial(trials)
        winner = best_trial(trials, metric)
        if winner and spec.baselines:
            _test(experiment, executor, winner, trials[: len(spec.baselines)])
        else:
            results.remove_test(out)
        table = results.trial_table(spec, trials, [stream.run for stream in streams])
        output_folder.write_spec(out, spec, experiment.tasks.values(), experiment.notes)
        write_table(table, out / "results.csv")
    if not winner:
        cause = trials[0].error or f"{metric} is not defined on these rows."
        raise TabtideError(f"No trial has a score. The first: {cause}")
    return table


def _store_result(
    runner: TrialRunner,
    out: Path,
    advance: Callable[[], None],
    config: dict[str, Any],
    result: dict[str, Any],
) -> None:
    """Put the outcomes of a trial's runs into the output folder, as they come in."""
    trial = runner.trial(config, result)
    if trial.outcomes:
        for run, outcome in zip(runner.runs(trial, result["ninths"]), trial.outcomes, strict=True):
            if run.key not in runner.stored:
                run_store.write_result(out, run, outcome)
    if result["done"]:
        advance()


def _test(
    experiment: Experiment, executor: Executor, winner: Trial, baselines: list[Trial]
) -> None:
    """Score the winner and the defaults on the test streams, as `tabtide run` would."""
    streams = one_for_each_stream(experiment.runs)
    tested = [copy.copy(trial) for trial in (winner, *baselines)]
    runs = {}
    for trial in tested:
        runs[trial] = [] if trial.refusal else [trial.run(stream) for stream in streams]
    distinct = {run.key: run for run in itertools.chain(*runs.values())}
    unfinished = experiment.unfinished(list(distinct.values()))
    if unfinished:
        experiment.perform(unfinished, executor)
    for trial in tested:
        trial.outcomes = [run_store.read_outcome(experiment.out, run.key) for run in runs[trial]]
        trial.stopped = False
    results.write_test(experiment.out, tested[0], tested[1:], streams)


def _metric(spec: SweepSpec, streams: list[SelectionStream]) -> str:
    """The metric by which trials are compared, which every task must have."""
    metric = spec.metric or (_objective_metric(spec) if streams[0].model.classes else "nrmse")
    for stream in streams:
        if metric in METRICS and (metric in ("nrmse", "mae")) == bool(stream.model.classes):
            raise TabtideError(f"The task {stream.run.task!r} has no {metric}.")
    if spec.select == "label_free" and metric not in _DECISION_METRICS:
        raise TabtideError(f"`label_free` estimates accuracy and F1 scores, and not {metric}.")
    return metric


def _objective_metric(spec: SweepSpec) -> str:
    """The metric of the objective that the methods share."""
    objectives = set()
    for method in spec.methods:
        values = spec.defaults(method) | spec.searched(method).with_fixed({})
        objective = parse_objective(values["objective"] or spec.objective or "macro_f1")
        objectives.add(describe_objective(objective))
    if len(objectives) > 1:
        raise TabtideError(
            f"The methods have different objectives: {listing(sorted(objectives))}. Set `metric` "
            "to the score that compares them."
        )
    kind = objective_kind(objective)
    if kind not in (*_DECISION_METRICS, "cost", "f1"):
        raise TabtideError(f"Set `metric` to the score that compares trials for a {kind}.")
    return kind

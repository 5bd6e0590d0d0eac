"""Finishes what a sweep's folder lacks, and redoes nothing."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pandas as pd
from rich.progress import Progress

from tabtide.data.tasks import load_task
from tabtide.errors import TabtideError, listing
from tabtide.experiments import output_folder
from tabtide.experiments.model_store import ModelStore
from tabtide.experiments.runner import Connect, in_process
from tabtide.experiments.sweeps.journal import Journal
from tabtide.experiments.sweeps.play import play
from tabtide.experiments.sweeps.results import write_results
from tabtide.experiments.sweeps.search import Search
from tabtide.experiments.sweeps.selection import base_runs, build_stages
from tabtide.experiments.sweeps.stage import Outcome, Pack, Record, Rounds, Stage, deal
from tabtide.experiments.sweeps.tuner import Tuner
from tabtide.experiments.task_checks import review

Perform = Callable[[Tuner, Sequence[Stage], Rounds, Record], None]
"""Plays the packs of each round, and records their outcomes before it takes the next round."""


def perform_here(tuner: Tuner, stages: Sequence[Stage], rounds: Rounds, record: Record) -> None:
    """The way of `--local`: one pack after another."""
    for packs in rounds:
        for pack in deal(stages, packs):
            record(pack, play(stages, pack, tuner.threads, "cuda" if tuner.gpus else "cpu"))


def run_sweep(
    tuner: Tuner,
    out: Path,
    data: Path | None = None,
    connect: Connect = in_process,
    perform: Perform = perform_here,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Finish every trial of a tuner, and write the results. It connects only if there is work."""
    bars = progress or Progress(disable=True)
    tasks = {task.name: task for task in (load_task(entry, data) for entry in tuner.tasks)}
    runs = base_runs(tuner, tasks)
    notes = review(tasks.values(), tuner.split)
    with output_folder.claim(out, "sweep"), ExitStack() as stack:
        connected = cache(lambda: stack.enter_context(connect(tuner)))
        store = ModelStore(tuner.models or out / "models", tasks)
        if untrained := len(store.missing(runs)):
            bar = bars.add_task("Training", total=untrained)
            store.train(runs, connected(), lambda: bars.advance(bar))
        if store.refused:
            raise next(iter(store.refused.values()))
        trying, testing = build_stages(tuner, runs, tasks, store)
        tuner = tuner.model_copy(update={"metric": _metric(tuner, trying)})
        search = Search(
            tuner, Journal(out / output_folder.MARK / "trials", trying + testing), len(trying)
        )
        _finish(search, connected, perform, bars)
        output_folder.write_spec(out, tuner, tasks.values(), notes)
        results = write_results(out, search)
    if not search.winner():
        cause = search.trials[0].error or f"{tuner.metric} is not defined on these rows."
        raise TabtideError(f"No trial has a score. The first: {cause}")
    return results


def _finish(
    search: Search, connect: Callable[[], object], perform: Perform, bars: Progress
) -> None:
    rounds = search.rounds()
    if not (first := next(rounds, None)):
        return
    connect()
    bar = bars.add_task("Runs", total=0)

    def announced() -> Rounds:
        total = 0
        for packs in itertools.chain([first], rounds):
            total += sum(len(pack.runs) for pack in packs)
            bars.update(bar, total=total)
            yield packs

    def record(pack: Pack, outcomes: list[Outcome]) -> None:
        search.journal.record(pack, outcomes)
        bars.advance(bar, len(outcomes))

    perform(search.tuner, search.journal.stages, announced(), record)


def _metric(tuner: Tuner, stages: list[Stage]) -> str:
    """The metric by which trials are compared, which every task must have."""
    metric = tuner.metric or (_objective(tuner) if stages[0].model.classes else "nrmse")
    for stage in stages:
        if (metric in ("nrmse", "mae")) == bool(stage.model.classes):
            raise TabtideError(f"The task {stage.evaluator.run.task!r} has no {metric}.")
    if tuner.select == "label_free" and metric not in ("accuracy", "balanced_accuracy", "macro_f1"):
        raise TabtideError(f"`label_free` estimates accuracy and F1 scores, and not {metric}.")
    return metric


def _objective(tuner: Tuner) -> str:
    """The objective that the methods share."""
    defaults = (tuner.defaults(m) | tuner.searched(m).with_fixed({}) for m in tuner.methods)
    objectives = sorted({str(values["objective"] or tuner.objective) for values in defaults})
    if len(objectives) > 1:
        raise TabtideError(
            f"The methods have different objectives: {listing(objectives)}. Set `metric` to the "
            "score that compares them."
        )
    return objectives[0]

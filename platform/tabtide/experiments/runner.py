"""Runs what is missing from an output folder, and redoes nothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd
from rich.progress import Progress

from tabtide import storage
from tabtide.data.files.writing import write_table
from tabtide.data.tasks import Task, load_task
from tabtide.errors import UnsupportedError
from tabtide.experiments import output_folder, results
from tabtide.experiments.evaluator import Evaluator, encode_split
from tabtide.experiments.executor import Executor, LocalExecutor
from tabtide.experiments.model_store import ModelStore, by_model
from tabtide.experiments.plan import Run, check_size, plan
from tabtide.experiments.recorder import RESULT, RunRecorder, record_skip
from tabtide.experiments.shift_distances import measure_shift, shift_file
from tabtide.experiments.spec import Spec
from tabtide.experiments.task_checks import review

Connect = Callable[[Spec], AbstractContextManager[Executor]]


def in_process(spec: Spec) -> AbstractContextManager[Executor]:
    """The executor of `--local`."""
    return nullcontext(LocalExecutor(spec))


def run_spec(
    spec: Spec,
    out: Path,
    data: Path | None = None,
    connect: Connect = in_process,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Finish every run of a spec, and write `results.csv`. It connects only if there is work."""
    check_size(spec)
    progress = progress or Progress(disable=True)
    tasks = {task.name: task for task in (load_task(entry, data) for entry in spec.tasks)}
    runs = [run for task in tasks.values() for run in plan(spec, task)]
    notes = review(tasks.values(), spec.split)
    with output_folder.claim(out, "run"):
        store = ModelStore(spec.models or out / "models", tasks)
        if todo := [run for run in runs if not _finished(out, run)]:
            with connect(spec) as executor:
                if untrained := len(store.missing(todo)):
                    store.train(todo, executor, _bar(progress, "Training", untrained))
                done = _bar(progress, "Adapting", len(todo))
                executor.adapt(_feeds(todo, tasks, store, spec, out, done))
        table = results.collect(out, runs)
        output_folder.write_spec(out, spec, tasks.values(), notes)
        write_table(table, out / "results.csv")
    return table


def _finished(out: Path, run: Run) -> bool:
    recorded = (results.run_folder(out, run.key) / RESULT).exists()
    return recorded and results.read_result(out, run.key).get("final", True)


def _feeds(
    runs: list[Run],
    tasks: dict[str, Task],
    store: ModelStore,
    spec: Spec,
    out: Path,
    done: Callable[[], None],
) -> Iterator[RunRecorder]:
    """A feed for each run that its model supports. The others are recorded as skipped."""

    def skip(run: Run, reason: UnsupportedError, final: bool) -> None:
        record_skip(results.run_folder(out, run.key), run, str(reason), final)
        done()

    for key, group in by_model(runs).items():
        if key in store.refused:
            for run in group:
                skip(run, store.refused[key], final=False)  # its weights may yet be fetched
            continue
        task, model = tasks[group[0].task], store.load(group)
        encoded = encode_split(task, spec.split, model)
        if not (shift := shift_file(out, task.digest, spec.split)).exists():
            source = encode_split(task, "validation", model)
            storage.write_json(shift, measure_shift(model, source, encoded))
        for run in group:
            place = results.run_folder(out, run.key)
            try:
                # An imputer settles its values once, here: workers read no file and call no one.
                settled = replace(run, imputer=run.adapter(model).settings["imputer"])
                evaluator = Evaluator(run, task, model, encoded)
            except UnsupportedError as reason:
                skip(run, reason, final=True)
            else:
                yield RunRecorder(settled, model, evaluator, place, spec.shard_size, done)


def _bar(progress: Progress, description: str, total: int) -> Callable[[], None]:
    bar = progress.add_task(description, total=total)
    return lambda: progress.advance(bar)

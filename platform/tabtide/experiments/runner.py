"""`tabtide run`: performs the runs that an output folder lacks, and repeats none."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pandas as pd
from rich.progress import Progress

from tabtide import storage
from tabtide.data.files.writing import write_table
from tabtide.data.tasks import Task, load_task
from tabtide.errors import UnsupportedError
from tabtide.experiments import output_folder, results, run_store
from tabtide.experiments.executor import Executor, LocalExecutor
from tabtide.experiments.model_store import ModelStore, by_model
from tabtide.experiments.plan import Run, check_size, plan
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.shift_distances import measure_shift, shift_file
from tabtide.experiments.spec import Spec
from tabtide.experiments.streams import encode_split, stream_evaluator
from tabtide.experiments.task_checks import check_tasks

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
    experiment = Experiment(spec, out, data, progress)
    with output_folder.claim(out, "run"):
        unfinished = experiment.unfinished(experiment.runs)
        if unfinished:
            with connect(spec) as executor:
                experiment.perform(unfinished, executor)
        table = results.collect(out, experiment.runs)
        output_folder.write_spec(out, spec, experiment.tasks.values(), experiment.notes)
        write_table(table, out / "results.csv")
    return table


class Experiment:
    """A spec with its tasks loaded and its runs planned, and the folders that store its results."""

    def __init__(self, spec: Spec, out: Path, data: Path | None, progress: Progress | None) -> None:
        check_size(spec)
        self.spec, self.out = spec, out
        self.progress = progress or Progress(disable=True)
        self.tasks: dict[str, Task] = {}
        self.runs: list[Run] = []
        for entry in spec.tasks:
            task = load_task(entry, data)
            self.tasks[task.name] = task
            self.runs += plan(spec, task)
        self.notes = check_tasks(self.tasks.values(), spec.split)
        checkpoints = out / output_folder.MARK / "checkpoints"
        self.models = ModelStore(spec.models or out / "models", self.tasks, checkpoints)

    def unfinished(self, runs: list[Run]) -> list[Run]:
        """Those of the runs that have no final result in the output folder."""
        return [run for run in runs if not run_store.is_finished(self.out, run.key)]

    def train(self, runs: list[Run], executor: Executor) -> None:
        """Train the models that the runs need and the store lacks."""
        untrained = len(self.models.missing(runs))
        if untrained:
            self.models.train(runs, executor, self.progress_bar("Training", untrained))

    def perform(self, runs: list[Run], executor: Executor) -> None:
        """Train the runs' models, play their streams and store their results."""
        self.train(runs, executor)
        advance = self.progress_bar("Adapting", len(runs))
        groups = (self._recorders(group, advance) for group in by_model(runs).values())
        executor.adapt(itertools.chain.from_iterable(groups))

    def progress_bar(self, description: str, total: int) -> Callable[[], None]:
        """Show a new bar, and return the call that advances it."""
        bar = self.progress.add_task(description, total=total)
        return lambda: self.progress.advance(bar)

    def _recorders(self, runs: list[Run], advance: Callable[[], None]) -> Iterator[RunRecorder]:
        """A recorder for each of one model's runs. Those it cannot do are recorded as skipped."""
        refusal = self.models.refused.get(runs[0].model_key)
        if refusal:
            for run in runs:
                # Not final, since the backbone's weights may yet be fetched.
                run_store.write_result(self.out, run, run_store.skipped(refusal) | {"final": False})
                advance()
            return

        task, model = self.tasks[runs[0].task], self.models.load(runs)
        encoded = encode_split(task, self.spec.split, model)
        shift = shift_file(self.out, task.digest, self.spec.split)
        if not shift.exists():
            source = encode_split(task, "validation", model)
            storage.write_json(shift, measure_shift(model, source, encoded))

        stream_key = None
        for run in runs:
            try:
                imputer = run.started_imputer(model)
                run.adapter(model, imputer)
                if run.stream_key != stream_key:  # consecutive runs share one copy of their rows
                    evaluator = stream_evaluator(run, task, model, encoded)
                    stream_key = run.stream_key
            except UnsupportedError as reason:
                run_store.write_result(self.out, run, run_store.skipped(reason))
                advance()
                continue
            yield RunRecorder(
                run=run,
                model=model,
                imputer=imputer,
                evaluator=run.own_evaluator(evaluator, model),
                lacking=encoded.rows.absent_columns,
                out=self.out,
                shard_size=self.spec.shard_size,
                on_finished=advance,
            )

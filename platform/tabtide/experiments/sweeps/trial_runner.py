"""Scores trials on the selection streams. Each of Tune's actors holds one, as does `--local`."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.errors import DivergedError, TabtideError, UnsupportedError
from tabtide.evaluation.evaluator import Batch, play
from tabtide.evaluation.metrics import ALL_METRICS
from tabtide.experiments import run_store
from tabtide.experiments.executor import train_here
from tabtide.experiments.model_store import needed_summaries
from tabtide.experiments.plan import Run
from tabtide.experiments.run_store import Outcome
from tabtide.experiments.sweeps.selection import SelectionStream
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.models.devices import worker_device
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.training import TrainingTask

RUNGS = (1, 3, 9)
"""The ninths of each stream after which early stopping compares the trials."""
MIN_BATCHES = 2
"""The shortest part of a stream to score: what a method learns may show only on the next batch."""
CACHE_BYTES = 2**29
MATRICES_PER_BATCH = 8
"""About the most row-by-row matrices, such as distances and affinities, that a batch memoises."""


class TrialRunner:
    """Keeps batches from trial to trial, and with them their encoding, distances and scores."""

    def __init__(
        self, spec: SweepSpec, streams: list[SelectionStream], stored: dict[str, Outcome]
    ) -> None:
        """`stored` has the outcomes that the output folder already holds, by the runs' keys."""
        self.spec, self.streams, self.stored = spec, streams, stored
        self._models: dict[str, Model] = {}
        self._batches: dict[Any, list[Batch]] = {}
        self._free_bytes = CACHE_BYTES

    def results(self, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A trial's result at each rung, until one is `done` or the caller stops the trial."""
        trial = Trial.from_config(self.spec, config)
        can_stop = self.spec.early_stopping and not trial.is_baseline
        for rung in RUNGS if can_stop else RUNGS[-1:]:
            if not trial.refusal:
                runs = self.runs(trial, rung)
                trial.outcomes = list(map(self._outcome, runs, self.streams))
            means = {metric: trial.score(metric) for metric in ALL_METRICS}
            defined = {metric: mean for metric, mean in means.items() if not math.isnan(mean)}
            metric = str(self.spec.metric)
            yield {
                metric: means[metric],
                **defined,
                "ninths": rung,
                "done": rung == RUNGS[-1] or metric not in defined,
                "error": trial.error or "",
                "outcomes": json.dumps(trial.outcomes),  # as text, which loggers do not chart
            }

    def trial(self, config: dict[str, Any], result: dict[str, Any]) -> Trial:
        """The trial that a config describes, as one of its `results` leaves it."""
        trial = Trial.from_config(self.spec, config)
        trial.outcomes = json.loads(result["outcomes"])
        trial.stopped = result["ninths"] < RUNGS[-1]
        return trial

    def runs(self, trial: Trial, rung: int) -> list[Run]:
        """A trial's run on each stream, up to a rung."""
        runs = []
        for stream in self.streams:
            length, size = len(stream.evaluator), self.spec.batch_size
            rows = size * max(math.ceil(rung / RUNGS[-1] * length / size), MIN_BATCHES)
            runs.append(replace(trial.run(stream.run), max_rows=rows if rows < length else None))
        return runs

    def _outcome(self, run: Run, stream: SelectionStream) -> Outcome:
        """Whatever goes wrong fails this trial alone, and leaves its actor to the next."""
        if self.stored and run.key in self.stored:
            return self.stored[run.key]
        try:
            adapter = run.adapter(self._model(run, stream), stream.imputer)
            output = Output.join(play(adapter, self._stream_batches(run, stream)))
            return {"scores": run.scores(stream.evaluator, output)}
        except (UnsupportedError, DivergedError) as reason:
            return run_store.skipped(reason)
        except Exception as error:
            cause = str(error) if isinstance(error, TabtideError) else repr(error)
            return {"error": cause, "final": False}

    def _model(self, run: Run, stream: SelectionStream) -> Model:
        """The stream's model, or a new one if the trial changes the backbone's settings."""
        if run.backbone != stream.run.backbone:
            assert stream.source
            summaries = list(needed_summaries([run]))
            training = TrainingTask(stream.source, run.backbone, run.seed, summaries)
            return train_here(training, self.spec.gpus)
        key = stream.run.model_key
        if key not in self._models:
            model = stream.model
            model.backbone.to(worker_device(model.backbone, self.spec.gpus))
            parts = {field.name: getattr(model, field.name) for field in fields(model)}
            self._models[key] = _MemoisingModel(**parts)
        return self._models[key]

    def _stream_batches(self, run: Run, stream: SelectionStream) -> Iterator[Batch]:
        """The run's batches: the first from the cache, as far as it has room, and the rest new."""
        evaluator = run.own_evaluator(stream.evaluator, stream.model)
        size = run.options.batch_size
        key = (stream, size, evaluator.schedule, run.checks_columns)
        if key not in self._batches:
            rows = min(size, len(evaluator))
            width = evaluator.rows.schema.layout.width
            batch_bytes = 4 * rows * (width + MATRICES_PER_BATCH * rows) + 4096
            room = self._free_bytes // batch_bytes
            self._batches[key] = list(itertools.islice(evaluator.batches(size), room))
            self._free_bytes -= batch_bytes * len(self._batches[key])
        cached = self._batches[key]
        if run.max_rows is not None:
            cached = cached[: run.max_rows // size]
        yield from cached
        yield from evaluator.batches(size, len(cached) * size, run.max_rows)


class _MemoisingModel(Model):
    """A model that scores a batch once, however many trials ask."""

    def scores(self, rows: Rows) -> np.ndarray:
        return rows.memo(self, lambda: Model.scores(self, rows)).copy(order="K")

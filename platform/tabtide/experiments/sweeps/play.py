"""Takes a pack's runs through their stream together, so that they share each batch's work."""

import dataclasses
import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from tabtide.adapter import Adapter
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.evaluation import metrics
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.plan import Run
from tabtide.experiments.stream_worker import Checkpoint
from tabtide.experiments.sweeps.stage import Outcome, Pack, Stage
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.training import TrainingTask, summary_keys

WINDOW_ROWS = 6144
"""Rows that one run meets before the next has its turn, while its weights are in cache."""


class SharedModel(Model):
    """A model that scores each batch once, however many trials ask."""

    def scores(self, rows: Rows) -> np.ndarray:
        return rows.memo(self, lambda: Model.scores(self, rows)).copy(order="K")


class Player:
    """One run within a pack. It holds an adapter only between its first batch and its last."""

    def __init__(self, run: Run, model: Model, truth: np.ndarray) -> None:
        # The stage fills absent columns, once for all.
        self.run = dataclasses.replace(run, imputer={"name": "native"})
        self.model, self.truth = model, truth
        self.adapter: Adapter | None = None
        self.outputs: list[Output] = []
        self.outcome: Outcome = {}

    def advance(self, batches: list[Rows]) -> None:
        """Meet the next batches. Whatever goes wrong ends this run alone."""
        try:
            self.adapter = self.adapter or self.run.adapter(self.model)
            self.outputs += map(self.adapter.advance, batches)
            if self.adapter.rows_seen == len(self.truth):
                self.outcome = _scores(self.model, self.truth, Output.join(self.outputs))
        except Exception as error:
            self.outcome = _failure(error)
        if self.outcome:
            self.adapter, self.outputs = None, []


def play(stages: Sequence[Stage], pack: Pack, threads: int, device: str) -> list[Outcome]:
    """The outcome of each of a pack's runs."""
    stage = stages[pack.stage]
    stream = next(stage.evaluator.shards(Checkpoint(), len(stage))).rows[: pack.rows]
    with limited_threads(threads):
        try:
            model = SharedModel(**vars(_model(stage, pack.runs, device)))
        except Exception as error:
            return [_failure(error)] * len(pack.runs)
        truth = stage.evaluator.labels[: pack.rows]
        if not stage.labelled:  # the unadapted model's probabilities stand in for the labels
            truth = model.scores(stage.imputer.fill(stream))
        players = [Player(run, model, truth) for run in pack.runs]
        for size in {run.batch_size for run in pack.runs}:
            batches = map(stage.imputer.fill, stream.batches(size))
            # What a batch memoises (encoding, distances, affinities, logits) goes with its window.
            while window := list(islice(batches, math.ceil(WINDOW_ROWS / size))):
                for player in players:
                    if player.run.batch_size == size and not player.outcome:
                        player.advance(window)
    return [player.outcome for player in players]


def _model(stage: Stage, runs: list[Run], device: str) -> Model:
    """The model of a pack's runs: the stage's, or one that is trained with their settings."""
    run = runs[0]
    if run.backbone == stage.evaluator.run.backbone:
        stage.model.backbone.to(device)
        return stage.model
    assert stage.source
    summaries = summary_keys({run.method["name"] for run in runs}, [])
    return TrainingTask(stage.source, run.backbone, run.seed, summaries).run(
        DistributedContext(device=device)
    )


def _scores(model: Model, truth: np.ndarray, output: Output) -> Outcome:
    """The metrics against labels, or their expected values under each row's probabilities."""
    if not math.isfinite(output.scores.sum()):
        raise TabtideError("The predictions are not finite numbers.")
    if truth.ndim == 2:
        expected = truth.T @ np.eye(truth.shape[1])[output.predictions]
        return {"rows": len(truth), **metrics.decision_scores(expected)}
    # A run stores single precision, and ties in it move the AUROC.
    stored = Output(output.scores.astype(np.float32), output.predictions)
    return {"rows": len(truth), **metrics.score(model.target, truth, stored)}


def _failure(error: Exception) -> Outcome:
    cause = str(error) if isinstance(error, TabtideError) else repr(error)
    return {"skipped" if isinstance(error, UnsupportedError) else "error": cause}

"""Takes a pack's runs through their stream together, so that they share each batch's work."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tabtide.adapter import Adapter
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.experiments import metrics
from tabtide.experiments.consumer import Checkpoint
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.plan import Run
from tabtide.fitting import Fitting, summary_keys
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.models.team import Team
from tabtide.sweeps.stage import Outcome, Pack, Stage


class SharedModel(Model):
    """A model that scores each batch once, however many trials ask."""

    def scores(self, rows: Rows) -> np.ndarray:
        return rows.memo(self, lambda: Model.scores(self, rows)).copy(order="K")


class Player:
    """One run within a pack. It has an outcome once it has ended, well or badly."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.adapter: Adapter
        self.outputs: list[Output] = []
        self.outcome: Outcome = {}


def play(stages: Sequence[Stage], pack: Pack, threads: int, device: str) -> list[Outcome]:
    """The outcome of each run. Whatever goes wrong with one of them ends that run alone."""
    stage, players = stages[pack.stage], [Player(run) for run in pack.runs]
    with limited_threads(threads), _guarded(*players):
        model = SharedModel(**vars(_model(stage, pack.runs, device)))
        stream = next(stage.evaluator.shards(Checkpoint(), len(stage))).rows[: pack.rows]
        for player in players:
            with _guarded(player):
                # The stage fills absent columns, once for all.
                run = dataclasses.replace(player.run, imputer={"name": "native"})
                player.adapter = run.adapter(model)
        for size in {run.batch_size for run in pack.runs}:
            alike = [player for player in players if player.run.batch_size == size]
            _advance(alike, map(stage.imputer.fill, stream.batches(size)))
        truth = stage.evaluator.labels[: pack.rows]
        if not stage.labelled:  # the unadapted model's probabilities stand in for the labels
            truth = model.scores(stage.imputer.fill(stream))
        for player in _going(players):
            with _guarded(player):
                player.outcome = _scores(model, truth, Output.join(player.outputs))
    return [player.outcome for player in players]


def _model(stage: Stage, runs: list[Run], device: str) -> Model:
    """The model of a pack's runs: the stage's, or one that is trained with their settings."""
    run = runs[0]
    if run.backbone == stage.evaluator.run.backbone:
        stage.model.backbone.to(device)
        return stage.model
    assert stage.source
    summaries = summary_keys({run.method["name"] for run in runs}, [])
    return Fitting(stage.source, run.backbone, run.seed, summaries).run(Team(device=device))


def _advance(players: list[Player], batches: Iterator[Rows]) -> None:
    # What a batch memoises (encoding, distances, affinities, logits) is freed along with it.
    for batch in batches:
        for player in _going(players):
            with _guarded(player):
                player.outputs.append(player.adapter.advance(batch))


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


def _going(players: Sequence[Player]) -> list[Player]:
    return [player for player in players if not player.outcome]


@contextmanager
def _guarded(*players: Player) -> Iterator[None]:
    """Turn an exception into the outcome of these runs."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, TabtideError) else repr(error)
        for player in _going(players):
            player.outcome = {"skipped" if isinstance(error, UnsupportedError) else "error": cause}

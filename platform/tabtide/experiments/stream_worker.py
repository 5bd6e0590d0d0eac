"""Plays a run's stream one shard at a time. An actor wraps it, and `--local` calls it directly."""

from typing import Any, NamedTuple

import numpy as np

from tabtide.adapter import Adapter
from tabtide.errors import DivergedError
from tabtide.evaluation.evaluator import Batch, play
from tabtide.experiments.plan import Run
from tabtide.models.model import Model
from tabtide.models.output import Output


class Checkpoint(NamedTuple):
    """Where a stream stands: the next shard's number, the rows done, and the adapter's state."""

    number: int = 0
    position: int = 0
    snapshot: bytes | None = None


class Shard(NamedTuple):
    """Consecutive batches of a run's stream, with all else that is needed to play them."""

    run: Run
    imputer: dict[str, Any]
    """From `Run.started_imputer`."""
    start: Checkpoint
    batches: list[Batch]
    last: bool


class ShardResult(NamedTuple):
    """A shard's output, and the checkpoint that follows it."""

    output: Output
    priors: np.ndarray
    """Each batch's estimated class mix: the method's own, or else its mean probabilities."""
    insights: dict[str, Any]
    checkpoint: Checkpoint
    last: bool


class StreamWorker:
    """A result depends on the shard alone, so any worker can take or repeat any shard."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._adapter: Adapter | None = None
        self._next_shard: tuple[str, int] | None = None
        """The run's key and the shard's number that `_adapter` is ready for."""

    def consume(self, shard: Shard) -> ShardResult | DivergedError:
        """Play a shard. Divergence is returned and not raised, since it ends only this run."""
        adapter = self._adapter_at(shard)
        self._adapter = None
        try:
            outputs = play(adapter, shard.batches)
        except DivergedError as error:
            return error
        number = shard.start.number + 1
        self._adapter, self._next_shard = adapter, (shard.run.key, number)

        classes = self.model.target.outputs
        priors = np.array([_estimated_prior(output)[:classes] for output in outputs])
        snapshot = None if shard.last else adapter.snapshot()
        checkpoint = Checkpoint(number, adapter.rows_seen, snapshot)
        return ShardResult(Output.join(outputs), priors, adapter.insights(), checkpoint, shard.last)

    def _adapter_at(self, shard: Shard) -> Adapter:
        """The adapter of the previous shard if this one follows it, and else a restored one."""
        if self._adapter and self._next_shard == (shard.run.key, shard.start.number):
            return self._adapter
        adapter = shard.run.adapter(self.model, shard.imputer)
        if shard.start.snapshot:
            adapter.restore(shard.start.snapshot)
        return adapter


def _estimated_prior(output: Output) -> np.ndarray:
    return output.scores.mean(axis=0) if output.prior is None else output.prior

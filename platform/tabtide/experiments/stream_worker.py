"""What an actor wraps and `--local` calls: one adapter that consumes numbered shards in order."""

from typing import Any, NamedTuple

import numpy as np

from tabtide.data.rows import Rows
from tabtide.experiments.plan import Run
from tabtide.models.model import Model
from tabtide.models.output import Output


class Shard(NamedTuple):
    """Consecutive whole batches of a stream, without labels."""

    number: int
    rows: Rows
    last: bool


class Checkpoint(NamedTuple):
    """Where a stream stands: the next shard's number, the rows done, and the adapter's state."""

    number: int = 0
    position: int = 0
    snapshot: bytes | None = None


class ShardResult(NamedTuple):
    """A shard's predictions, and the checkpoint that follows it."""

    scores: np.ndarray
    predictions: np.ndarray
    priors: np.ndarray
    """The estimated class mix of each batch: the method's own, else its mean probabilities."""
    insights: dict[str, Any]
    checkpoint: Checkpoint
    last: bool


class OutOfOrderError(RuntimeError):
    """A shard came before its turn, or after it."""


class StreamWorker:
    """Learns from each shard exactly once."""

    def __init__(self, model: Model, run: Run, checkpoint: Checkpoint) -> None:
        self.adapter, self.batch_size = run.adapter(model), run.batch_size
        self.expected = checkpoint.number
        self.receipt: ShardResult | None = None
        if checkpoint.snapshot:
            self.adapter.restore(checkpoint.snapshot)

    def consume(self, shard: Shard) -> ShardResult:
        """Predict the next shard. If the last one is sent again, it gets the same receipt."""
        if self.receipt and shard.number == self.expected - 1:
            return self.receipt
        if shard.number != self.expected:
            raise OutOfOrderError(f"Expected shard {self.expected}, and got {shard.number}.")
        outputs = [self.adapter.advance(batch) for batch in shard.rows.batches(self.batch_size)]
        joined = Output.join(outputs)
        priors = [out.scores.mean(axis=0) if out.prior is None else out.prior for out in outputs]
        self.expected += 1
        snapshot = None if shard.last else self.adapter.snapshot()
        self.receipt = ShardResult(
            joined.scores.astype(np.float32),
            joined.predictions,
            np.array(priors),
            self.adapter.insights(),
            Checkpoint(self.expected, self.adapter.rows_seen, snapshot),
            shard.last,
        )
        return self.receipt

"""The driver's side of one run: shards go out, receipts come in, and each is kept on disk."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tabtide import storage
from tabtide.experiments.evaluator import Evaluator
from tabtide.experiments.plan import Run
from tabtide.experiments.stream_worker import Checkpoint, Shard, ShardResult
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.storage import serialisation

RESULT = "result.json"
"""Written last: a run is finished when its folder has this file."""


@dataclass(eq=False)
class RunRecorder:
    """A run that is not finished. Any consumer that starts from `checkpoint` can finish it."""

    run: Run
    model: Model
    evaluator: Evaluator
    folder: Path
    shard_size: int
    finished: Callable[[], None]

    @property
    def _journal(self) -> Path:
        return self.folder / "journal"

    def checkpoint(self) -> Checkpoint:
        """The state after the last receipt that was recorded."""
        path = self._journal / "checkpoint.safetensors"
        if not path.exists():
            return Checkpoint()
        number, position, snapshot = serialisation.unpack(path.read_bytes())
        return Checkpoint(number, position, snapshot.tobytes())

    def shards(self, start: Checkpoint) -> Iterator[Shard]:
        """The shards that follow a checkpoint."""
        return self.evaluator.shards(start, self.shard_size)

    def record(self, receipt: ShardResult) -> None:
        """Keep a shard's predictions and then its checkpoint; after the last, score the run."""
        number, position, snapshot = receipt.checkpoint
        part = (receipt.scores, receipt.predictions, receipt.priors)
        if snapshot:
            state = (number, position, np.frombuffer(snapshot, dtype=np.uint8))
            storage.write_bytes(
                self._journal / f"{number - 1}.safetensors", serialisation.pack(part)
            )
            storage.write_bytes(self._journal / "checkpoint.safetensors", serialisation.pack(state))
            return
        earlier = (self._journal / f"{i}.safetensors" for i in range(number - 1))
        parts = [*(serialisation.unpack(path.read_bytes()) for path in earlier), part]
        scores, predictions, priors = map(np.concatenate, zip(*parts, strict=True))
        if np.isfinite(scores).all():
            self._score(Output(scores, predictions), priors, receipt)
        else:
            reason = "diverged, and its predictions are not numbers. Try a lower lr."
            record_skip(self.folder, self.run, f"{self.run.method['name']} {reason}")
        shutil.rmtree(self._journal, ignore_errors=True)
        self.finished()

    def _score(self, output: Output, priors: np.ndarray, receipt: ShardResult) -> None:
        with storage.atomic(self.folder / "predictions.parquet") as draft:
            self.evaluator.predictions(output).to_parquet(draft)
        with storage.atomic(self.folder / "trace.parquet") as draft:
            self.evaluator.trace(output, priors).to_parquet(draft)
        lacking = self.evaluator.rows.absent_columns
        result = {
            "format": storage.FORMAT,
            "run": vars(self.run),
            "target": self.model.target.model_dump(),
            "absent": sorted({*self.evaluator.removed, *lacking}),
            "lacking": lacking,
            "insights": receipt.insights,
            "scores": self.evaluator.scores(output),
        }
        storage.write_json(self.folder / RESULT, result)


def record_skip(folder: Path, run: Run, reason: str, final: bool = True) -> None:
    """Record why a run has no scores. Unless that is final, the next command tries it again."""
    record = {"format": storage.FORMAT, "run": vars(run), "skipped": reason, "final": final}
    storage.write_json(folder / RESULT, record)

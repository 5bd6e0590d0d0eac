"""The driver's side of one run: it hands out the shards, and stores their results."""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tabtide import storage
from tabtide.errors import DivergedError
from tabtide.evaluation.evaluator import Evaluator
from tabtide.experiments import run_store
from tabtide.experiments.plan import Run
from tabtide.experiments.stream_worker import Checkpoint, Shard, ShardResult
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.storage import serialisation

CHECKPOINT = "checkpoint.safetensors"


@dataclass(eq=False, kw_only=True)
class RunRecorder:
    """An unfinished run. Until it ends, `journal` in its folder holds its progress."""

    run: Run
    model: Model
    imputer: dict[str, Any]
    """From `Run.started_imputer`."""
    evaluator: Evaluator
    lacking: list[str]
    """The model's columns that the table itself does not have."""
    out: Path
    shard_size: int
    on_finished: Callable[[], None]

    @property
    def _folder(self) -> Path:
        return run_store.run_folder(self.out, self.run.key)

    @property
    def _journal(self) -> Path:
        return self._folder / "journal"

    def first_shard(self) -> Shard:
        """The first shard whose result has not been recorded."""
        path = self._journal / CHECKPOINT
        if not path.exists():
            return self._shard(Checkpoint())
        number, position, snapshot = serialisation.unpack(path.read_bytes())
        return self._shard(Checkpoint(number, position, snapshot.tobytes()))

    def shard_after(self, result: ShardResult | DivergedError) -> Shard | None:
        """The shard that follows a result, unless the run has ended."""
        if isinstance(result, DivergedError) or result.last:
            return None
        return self._shard(result.checkpoint)

    def _shard(self, start: Checkpoint) -> Shard:
        """A shard is a whole number of batches, so its size changes no result."""
        size = self.run.options.batch_size
        stop = start.position + math.ceil(self.shard_size / size) * size
        batches = list(self.evaluator.batches(size, start.position, stop))
        return Shard(self.run, self.imputer, start, batches, last=stop >= len(self.evaluator))

    def record(self, result: ShardResult | DivergedError) -> None:
        """Store a shard's result. After the last, score the run."""
        if isinstance(result, DivergedError):
            self._finish(run_store.skipped(result))
        elif result.last:
            self._finish(self._score(result))
        else:
            self._add_to_journal(result)

    def _add_to_journal(self, result: ShardResult) -> None:
        """The output goes first, so that a checkpoint never points past what is stored."""
        number, position, snapshot = result.checkpoint
        assert snapshot
        output = result.output._replace(trace={})
        part = serialisation.pack([output._asdict(), result.priors])
        storage.write_bytes(self._journal / f"{number - 1}.safetensors", part)
        state = serialisation.pack([number, position, np.frombuffer(snapshot, dtype=np.uint8)])
        storage.write_bytes(self._journal / CHECKPOINT, state)

    def _score(self, last: ShardResult) -> run_store.Outcome:
        """Join the shards' outputs, and write the predictions and the trace."""
        outputs, priors = [], []
        for number in range(last.checkpoint.number - 1):
            stored = (self._journal / f"{number}.safetensors").read_bytes()
            output_fields, shard_priors = serialisation.unpack(stored)
            outputs.append(Output(**output_fields))
            priors.append(shard_priors)
        output = Output.join([*outputs, last.output])
        all_priors = np.concatenate([*priors, last.priors])

        with storage.atomic(self._folder / "predictions.parquet") as draft:
            self.evaluator.predictions(output).to_parquet(draft)
        with storage.atomic(self._folder / "trace.parquet") as draft:
            self.evaluator.trace(output, all_priors, self.run.options.batch_size).to_parquet(draft)
        return {
            "target": self.model.target.model_dump(),
            "absent": sorted(self.evaluator.rows.absent_columns),
            "lacking": self.lacking,
            "insights": last.insights,
            "alerts": _distinct(output.alerts),
            "scores": self.run.scores(self.evaluator, output),
        }

    def _finish(self, outcome: run_store.Outcome) -> None:
        run_store.write_result(self.out, self.run, outcome)
        shutil.rmtree(self._journal, ignore_errors=True)
        self.on_finished()


def _distinct(alerts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first alert of each column, kind and action."""
    first: dict[tuple[str, str, str], dict[str, Any]] = {}
    for alert in alerts:
        first.setdefault((alert["column"], alert["kind"], alert["action"]), alert)
    return list(first.values())

"""What trials share, and the packs in which they are handed out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tabtide.data.source import Source
from tabtide.experiments.evaluator import Evaluator
from tabtide.experiments.model_store import by_model
from tabtide.experiments.plan import Run
from tabtide.impute.imputer import Imputer
from tabtide.models.model import Model
from tabtide.models.neural import Neural
from tabtide.storage import digest

MAX_PACK = 100
"""The most runs that an interruption can cost an actor."""
PACK_BYTES = 2**29
WEIGHT_COPIES = 5
"""A learning run holds its weights, their origin, a gradient and Adam's two moments."""

Outcome = dict[str, Any]
"""A run's scores, or its `error`, or why it was `skipped`."""


@dataclass(frozen=True, eq=False)
class Stage:
    """A model and a stream: all that the trials on them share."""

    model: Model
    evaluator: Evaluator
    imputer: Imputer
    """Started by the driver, so that workers read no file and call no one."""
    origin: str
    """Names the rows: a split, or what was made from one."""
    labelled: bool = True
    source: Source | None = None
    """The training rows, for trials that train a model of their own."""

    def __len__(self) -> int:
        return len(self.evaluator.labels)

    def key(self, run: Run, rows: int) -> str:
        """Names a run's outcome on the first rows of this stream by all that it depends on."""
        return digest(run.key, self.origin, rows)

    def room(self, rows: int) -> int:
        """How many runs may be under way together, each with its outputs and its own network."""
        size = 8 * rows * (self.model.target.outputs + 1)
        if isinstance(backbone := self.model.backbone, Neural):
            size += WEIGHT_COPIES * sum(weight.nbytes for weight in backbone.network.parameters())
        return max(min(PACK_BYTES // size, MAX_PACK), 1)


@dataclass(frozen=True)
class Pack:
    """Runs on the first rows of one stage. No outcome depends on the others in its pack."""

    stage: int
    rows: int
    runs: list[Run]

    def split(self, count: int) -> list["Pack"]:
        """Deal the runs into at most `count` packs, alike in size and in cost."""
        count = min(count, len(self.runs))
        return [Pack(self.stage, self.rows, self.runs[first::count]) for first in range(count)]


Rounds = Iterator[list[Pack]]
"""Each round's outcomes must be recorded before the next round is asked for."""
Record = Callable[[Pack, list[Outcome]], None]


def deal(stages: Sequence[Stage], packs: list[Pack], workers: int = 1) -> list[Pack]:
    """Split a round into packs that have one model, fit in memory, and keep all workers busy."""
    packs = [Pack(p.stage, p.rows, runs) for p in packs for runs in by_model(p.runs).values()]
    # A few large packs are split further, so that their number is a multiple of the workers.
    step = workers // math.gcd(workers, len(packs)) if len(packs) < 2 * workers else 1
    dealt = []
    for pack in packs:
        count = len(pack.runs) / stages[pack.stage].room(pack.rows)
        dealt += pack.split(math.ceil(count / step) * step)
    return dealt

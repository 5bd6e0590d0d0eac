"""The actor between the driver and Ray Train's workers: it holds the orders and checkpoints.

Starting a run of Ray Train takes longer than training a small model, so one run trains a whole
grid. Its workers form teams, and each team takes one order after another.
"""

import asyncio
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import ray
import safetensors.numpy

from tabtide import storage
from tabtide.cluster.resources import Needs


@dataclass
class Order:
    """A model to train, and how far it has come."""

    training: list[Any]
    """A reference to the `Fitting`, in a list so that Ray leaves it in the object store."""
    checkpoint: Path
    outcome: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    drafts: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """For each start of the workers that took the order, its next checkpoint so far."""


class Crew:
    """It lives on the driver's node, so checkpoints outlive any worker and need no shared disk."""

    def __init__(self, size: int, needs: Needs) -> None:
        self.size, self.needs = size, needs
        self.orders: dict[str, Order] = {}
        self.mail: dict[Hashable, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self.ordered, self.over = asyncio.Event(), asyncio.Event()
        self.scratch = TemporaryDirectory(prefix="tabtide-")

    async def run(self, teams: int) -> None:
        """Keep up to this many teams at work, until `dismiss`."""
        from tabtide.cluster.trainer import fit

        me = ray.get_runtime_context().current_actor
        with self.scratch:
            await asyncio.to_thread(fit, me, teams, self.size, self.needs, self.scratch.name)

    async def train(self, key: str, training: list[Any], checkpoint: Path | None) -> Any:
        """Have a team train a model, and return its parcel or the error that stopped it."""
        order = self.orders[key] = Order(training, checkpoint or Path(self.scratch.name, key))
        self.ordered.set()
        return await order.outcome

    async def dismiss(self) -> None:
        """End the run, whatever its workers are doing."""
        self.over.set()

    async def dismissed(self) -> None:
        """For each worker: wait for the end."""
        await self.over.wait()

    async def take(self, start: str) -> tuple[str, list[Any]]:
        """For a team's leader: wait for an order. A new start takes the unfinished ones again."""
        while True:
            for key, order in self.orders.items():
                if start not in order.drafts:
                    order.drafts[start] = {}
                    return key, order.training
            self.ordered.clear()
            await self.ordered.wait()

    async def tell(self, team: Hashable, message: Any) -> None:
        """For a team's leader: leave a message for each of its other workers."""
        for rank in range(1, self.size):
            self.mail[team, rank].put_nowait(message)

    async def hear(self, team: Hashable, rank: int) -> Any:
        """For a team's other workers: wait for the leader's next message."""
        return await self.mail[team, rank].get()

    async def keep(self, key: str, start: str, name: str, state: bytes, size: int) -> None:
        """For each worker: add its state to the checkpoint, which is written once it is whole."""
        order = self.orders[key]
        order.drafts[start][name] = np.frombuffer(state, dtype=np.uint8)
        if len(draft := order.drafts[start]) == size:
            order.drafts[start] = {}
            storage.write_bytes(order.checkpoint, safetensors.numpy.save(draft))

    async def kept(self, key: str, name: str) -> bytes | None:
        """For each worker: its state at the last checkpoint."""
        if not (path := self.orders[key].checkpoint).exists():
            return None
        states = safetensors.numpy.load_file(path)
        return states[name].tobytes() if name in states else None

    async def deliver(self, key: str, result: Any) -> None:
        """End an order with a parcel or an error. The first to arrive counts."""
        if order := self.orders.pop(key, None):
            order.outcome.set_result(result)

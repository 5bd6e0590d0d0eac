"""Deals jobs out to a pool of actors, and gives the job of a lost actor to another."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayActorError

from tabtide.errors import TabtideError

log = logging.getLogger(__name__)

MAX_LOSSES = 4
"""Actors in a row that may die, on one job or while starting, before the pool gives up."""

Job = TypeVar("Job")
Result = TypeVar("Result")
Steps = Generator[Any, Any, Result]
"""The driver's side of a job: it yields each call to wait for, and is sent what that returned."""


class Pool(Generic[Job, Result]):
    """Hires up to `size` actors as jobs wait. Only an actor that has started is given a job."""

    def __init__(
        self, hire: Callable[[], Any], work: Callable[[Any, Job], Steps[Result]], size: int
    ) -> None:
        self.hire, self.work, self.size = hire, work, size
        self.waiting: deque[Job] = deque()
        self.idle: list[Any] = []
        self.starting: dict[Any, Any] = {}
        self.busy: dict[Any, tuple[Any, Job, Steps[Result]]] = {}
        self.losses: Counter[int | None] = Counter()

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """Do every job, drawing no more than there are actors for, and yield each result."""
        jobs = iter(jobs)
        try:
            while self._deal(jobs):
                [call], _ = ray.wait([*self.busy, *self.starting])
                yield from self._answer(call)
        finally:
            working = [actor for actor, _, _ in self.busy.values()]
            # An abandoned generator may end after the connection, and a call would start a new Ray.
            if ray.is_initialized():
                for actor in [*self.idle, *self.starting.values(), *working]:
                    ray.kill(actor)

    def _deal(self, jobs: Iterator[Job]) -> bool:
        """Put actors to work and hire more; say whether any work is left."""
        while True:
            while self.waiting and self.idle:
                actor, job = self.idle.pop(), self.waiting.popleft()
                steps = self.work(actor, job)
                self.busy[next(steps)] = actor, job, steps
            while len(self.starting) < len(self.waiting):
                actor = self.hire()
                self.starting[actor.ready.remote()] = actor
            if len(self.waiting) + len(self.busy) >= self.size:
                return True
            try:
                self.waiting.append(next(jobs))
            except StopIteration:
                break
        # Nothing more will come, and a job whose node was lost may be waiting for their places.
        while self.idle:
            ray.kill(self.idle.pop())
        return bool(self.waiting or self.busy)

    def _answer(self, call: Any) -> Iterator[Result]:
        try:
            value = ray.get(call)
        except RayActorError as error:
            self._lose(call, error)
            return
        if call in self.starting:
            self.idle.append(self.starting.pop(call))
            self.losses.pop(None, None)
            return
        actor, job, steps = self.busy[call]
        try:
            self.busy[steps.send(value)] = actor, job, steps
        except StopIteration as end:
            self.idle.append(actor)
            self.losses.pop(id(job), None)
            yield end.value
        del self.busy[call]

    def _lose(self, call: Any, error: RayActorError) -> None:
        if call in self.starting:
            actor, key = self.starting.pop(call), None
        else:
            actor, job, steps = self.busy.pop(call)
            steps.close()
            self.waiting.appendleft(job)
            key = id(job)
            log.warning("A worker was lost. Another goes on from its last checkpoint.")
        ray.kill(actor)  # one that is only unreachable must not come back
        self.losses[key] += 1
        # The actors that are starting on a node are all lost with it.
        if self.losses[key] >= MAX_LOSSES * (1 if key else self.size):
            raise TabtideError(f"Ray's workers keep dying, perhaps for want of memory. {error}")

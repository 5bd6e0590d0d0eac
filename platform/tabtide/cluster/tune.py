"""A sweep on Ray Tune. Each of Tune's trials is a pack of the sweep's, played by a reused actor."""

from collections import deque
from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tabtide.cluster.environment import environment
from tabtide.cluster.player import PackTrainable
from tabtide.cluster.resources import Needs, capacity
from tabtide.errors import TabtideError
from tabtide.experiments.sweeps.stage import Pack, Record, Rounds, Stage, deal
from tabtide.experiments.sweeps.tuner import Tuner

RETRIES = 2
"""Times that a pack starts again on another actor, after its own has died."""
MAX_LOSSES = 8
"""Single runs in a row that may be lost in this way, before the cluster itself is suspect."""
_SETTINGS = {
    # The sweep's journal is the record, and is whole at any moment.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "inf",
    "RAY_AIR_NEW_OUTPUT": "0",  # it prints a banner however quiet it is told to be
}


class Dealer(Searcher):
    """Suggests the packs of one round, and those of the next when all have come back."""

    def __init__(self, rounds: Rounds, record: Record, put: Callable[[Pack], Any]) -> None:
        super().__init__()
        self.rounds, self.record, self.put = rounds, record, put
        self.waiting: deque[Pack] = deque()
        self.playing: dict[str, Pack] = {}
        self.losses = 0

    def suggest(self, trial_id: str) -> Any:
        if self.losses >= MAX_LOSSES:
            raise TabtideError("Ray's actors keep dying; see the log above. Run again to resume.")
        if not self.waiting and not self.playing:
            self.waiting += next(self.rounds, [])
        if not self.waiting:
            return None if self.playing else Searcher.FINISHED
        self.playing[trial_id] = self.waiting.popleft()
        return {"pack": self.put(self.playing[trial_id])}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        pack = self.playing.pop(trial_id)
        if result:
            self.record(pack, result["outcomes"])
            self.losses = 0
        elif len(pack.runs) > 1:  # one of its runs may be to blame, and the others can finish
            self.waiting.extendleft(pack.split(len(pack.runs)))
        else:
            self.record(pack, [{"error": "Its actor kept dying, perhaps for want of memory."}])
            self.losses += 1

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save: a sweep resumes from its journal."""


class KeepActors(FIFOScheduler):
    """Keeps idle actors between rounds. Tune would stop all but one, and a start takes seconds."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        cache = tune_controller._tune_controller._actor_cache
        cache.increase_max(trial.placement_group_factory, by=self.count)
        self.count = 0


def perform_on_tune(tuner: Tuner, stages: Sequence[Stage], rounds: Rounds, record: Record) -> None:
    """Play the rounds on as many actors as the cluster has room for. Ray must be connected."""
    needs = Needs(tuner.threads, tuner.gpus)
    room = capacity(needs)
    actors = min(tuner.parallel or room, room)
    with TemporaryDirectory(prefix="tabtide-") as scratch, environment(_SETTINGS):
        tune.run(
            tune.with_parameters(PackTrainable, stages=stages, needs=needs),
            name="sweep",
            search_alg=Dealer((deal(stages, packs, actors) for packs in rounds), record, ray.put),
            scheduler=KeepActors(actors),
            num_samples=-1,
            max_concurrent_trials=actors,
            resources_per_trial={"cpu": needs.threads, "gpu": needs.gpus},
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )

"""The Tune trainable of a sweep. Its actor is reused, and keeps what its runner has cached."""

import gc
from typing import Any

from ray import tune


class SweepTrainable(tune.Trainable):
    """Each step scores the trial up to its next rung. It needs a `TrialRunner` as `runner`."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self.runner = shared["runner"]
        self.reset_config(config)
        gc.freeze()  # or each full collection would walk through all of torch's objects

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.results = self.runner.results(new_config)
        return True

    def step(self) -> dict[str, Any]:
        return next(self.results)

"""The actor of a sweep. Its start is much of a short sweep's time, so it imports torch late."""

import gc
from typing import Any

import ray
from ray import tune


class PackTrainable(tune.Trainable):
    """Fetches the stages from the object store once, and then plays one pack after another."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Fetching the stages imports torch, whose objects the collector would walk again and again.
        gc.disable()
        super().__init__(*args, **kwargs)
        gc.freeze()
        gc.enable()

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self.stages, self.needs = shared["stages"], shared["needs"]

    def step(self) -> dict[str, Any]:
        from tabtide.experiments.sweeps.play import play
        from tabtide.models.distributed import default_device

        device = default_device() if self.needs.gpus else "cpu"
        outcomes = play(self.stages, ray.get(self.config["pack"]), self.needs.threads, device)
        return {"outcomes": outcomes, "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

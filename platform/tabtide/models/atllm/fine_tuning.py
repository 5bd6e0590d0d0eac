"""Augmented fine-tuning: the one loop, run in this process or by each worker of a team."""

import logging
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tabtide.data.source import Source
from tabtide.errors import TabtideError
from tabtide.models.atllm.augmentation import Batch, augmented, for_validation, originals
from tabtide.models.atllm.engine import Engine
from tabtide.models.atllm.prefix_tree import pack
from tabtide.models.atllm.prompts import Prompter
from tabtide.storage import serialisation

log = logging.getLogger(__name__)

WARM_UP = 0.05


class FineTuner:
    """Fine-tunes an engine's network. All workers pack the same batch, and each takes a share."""

    def __init__(self, engine: Engine, prompter: Prompter, source: Source, seed: int) -> None:
        self.engine, self.prompter, self.source, self.seed = engine, prompter, source, seed
        self.recipe, self.distributed = engine.recipe, engine.distributed
        self.batch_size = min(self.recipe.batch_size, len(source.train.labels))
        one_pass = len(source.train.labels) // self.batch_size
        self.epoch_steps = self.recipe.epoch_steps or max(one_pass, self.recipe.min_epoch_steps)
        self.best: dict[str, Tensor] = {}
        """What had been learnt when validation was best. Only the first worker keeps it."""
        self.losses: dict[str, list[float]] = {"train": [], "validation": []}

    def run(self) -> None:
        """Train until the validation loss stops falling, from a checkpoint if there is one."""
        if saved := self.distributed.restore():
            state, self.best, self.losses = serialisation.unpack(saved)
            self.engine.restore(state)
        validation = for_validation(self.source.validation, self.recipe.masking)
        while not self._done():
            self._record(self._train_epoch(), self._validate(validation))
            if self.distributed.wants_checkpoint():
                self.distributed.checkpoint(
                    serialisation.pack((self.engine.state(), self.best, self.losses)),
                    len(self.losses["train"]),
                    self.losses["validation"][-1],
                )

    def batch(self, step: int) -> Batch:
        """A step's rows. They depend on the step alone, so a resumed run repeats a whole one."""
        batch = originals(self.source.train, self.batch_size, step, self.seed)
        rng = np.random.default_rng([self.seed, step, 1])
        return augmented(batch, self.recipe.copies, rng) if self.recipe.masking else batch

    def step(self, batch: Batch, lr: float) -> float:
        """Take one step of the optimiser, and return this worker's part of the batch's loss."""
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr
        total = 0.0
        for loss, last in self._losses(batch):
            self.engine.learn(loss, last)
            total += loss.item()
        log.debug("Loss %.4f at lr %.2g", total, lr)
        return total

    def _losses(self, batch: Batch) -> Iterator[tuple[Tensor, bool]]:
        """The loss of each of this worker's packs, and whether it is the last."""
        questions, weights = self.prompter.lessons(batch)
        mine = pack(questions, self.distributed.device, self.distributed.size)[
            self.distributed.rank :: self.distributed.size
        ]
        for part in mine:
            likelihoods = self.engine.log_likelihoods(part)
            yield -likelihoods @ likelihoods.new_tensor(weights[part.members]), part is mine[-1]

    def _train_epoch(self) -> float:
        first = len(self.losses["train"]) * self.epoch_steps
        torch.manual_seed(int(np.random.default_rng([self.seed, first, 2]).integers(2**31)))
        self.engine.network.train()
        steps = range(first, first + self.epoch_steps)
        total = sum(self.step(self.batch(step), self._lr(step)) for step in steps)
        return self._over_team(total) / len(steps)

    def _lr(self, step: int) -> float:
        steps = self.recipe.epochs * self.epoch_steps
        return self.recipe.peak_lr * min((step + 1) / (WARM_UP * steps), 1 - step / steps)

    @torch.no_grad()
    def _validate(self, validation: Batch) -> float:
        self.engine.network.eval()
        return self._over_team(sum(loss.item() for loss, _ in self._losses(validation)))

    def _over_team(self, part: float) -> float:
        total = torch.tensor(part, dtype=torch.float64, device=self.distributed.device)
        self.distributed.all_reduce([total])
        return total.item()

    def _record(self, train: float, validation: float) -> None:
        earlier = self.losses["validation"]
        if not earlier and not math.isfinite(validation):
            raise TabtideError(f"Training diverged at lr={self.recipe.peak_lr}. Try a lower one.")
        if validation < min(earlier, default=math.inf):
            self.best = self.engine.weights()
        self.losses["train"].append(train)
        earlier.append(validation)
        log.info("Epoch %d: loss %.4f, validation %.4f", len(earlier), train, validation)

    def _done(self) -> bool:
        seen = self.losses["validation"]
        stale = len(seen) - 1 - int(np.nanargmin(seen)) if seen else 0
        return len(seen) >= self.recipe.epochs or stale >= self.recipe.patience

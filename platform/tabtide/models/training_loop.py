"""The one training loop for networks, run in this process or by each worker of a team."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from tabtide.data.masking import mask_at_random
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.errors import TabtideError
from tabtide.models.distributed import DistributedContext
from tabtide.registry import Count, NonNegative, Positive
from tabtide.storage import serialisation

Loss = Callable[[Any, Rows, Tensor], Tensor]
"""From a network, rows and their labels to each row's loss."""

MIN_PROGRESS = 1e-3
"""A smaller relative fall in the validation loss does not renew the patience."""
MIN_EPOCH_STEPS = 16
MAX_EPOCH_STEPS = 128
MAX_VALIDATION_ROWS = 16_384
MIN_MASKED_VALIDATION_ROWS = 1024


@dataclass(kw_only=True)
class Recipe:
    """AdamW on shuffled batches, keeping the weights that do best on the validation rows."""

    lr: Positive = 0.01
    weight_decay: NonNegative = 0.01
    batch_size: Count = 512
    """Rows in a step, over all workers."""
    epochs: Count = 100
    """An epoch is a pass over the rows, stretched or cut to between 16 and 128 steps."""
    patience: Count = 5
    """Epochs without a better validation loss before training stops."""
    masking: bool = True
    """Remove cells at random, so that the model can do without columns."""
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Decay of the moving average of the weights that is validated and kept; 0 for none."""
    balanced: bool = False
    """Weight each class equally."""


class Trainer:
    """Trains a network in place. All workers draw the same batch, and each takes a share of it."""

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        loss: Loss,
        score: Loss,
        source: Source,
        seed: int,
        distributed: DistributedContext,
    ) -> None:
        self.network, self.recipe, self.loss, self.score = network, recipe, loss, score
        self.source, self.seed, self.distributed = source, seed, distributed
        self.optimizer = torch.optim.AdamW(
            network.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )
        self.average = copy.deepcopy(network).eval()
        self.best = copy.deepcopy(network.state_dict())
        self.epoch, self.stale, self.best_loss = 0, 0, math.inf
        self.batch_size = min(recipe.batch_size, len(source.train.labels))
        self.pass_steps = len(source.train.labels) // self.batch_size
        self.epoch_steps = min(max(self.pass_steps, MIN_EPOCH_STEPS), MAX_EPOCH_STEPS)

    def run(self) -> None:
        """Train until the validation loss stops falling, from a checkpoint if there is one."""
        if saved := self.distributed.restore():
            self._restore(serialisation.unpack(saved))
        validation = self._validation_rows()
        while self.epoch < self.recipe.epochs and self.stale < self.recipe.patience:
            self._train_epoch()
            self._keep_if_best(self._validate(validation))
            if self.distributed.wants_checkpoint():
                self.distributed.checkpoint(serialisation.pack(self._state()))
        if self.best_loss == math.inf:
            raise TabtideError(f"Training diverged at lr={self.recipe.lr}. Try a lower one.")
        self.network.load_state_dict(self.best)
        self.network.zero_grad()
        self.network.eval()

    def _train_epoch(self) -> None:
        # Randomness depends on the epoch alone, so that a resumed run repeats an unbroken one.
        rng = np.random.default_rng([self.seed, self.epoch])
        torch.manual_seed(int(rng.integers(2**31)) + self.distributed.rank)
        self.network.train()
        first = self.epoch * self.epoch_steps
        train = self.source.window(self.epoch)
        for step, chosen in enumerate(self._batches(first, len(train.labels)), first):
            rows, labels = train.rows[chosen], train.labels[chosen]
            if self.recipe.masking:
                rows = mask_at_random(rows, rng)
            self.optimizer.zero_grad()
            (self._my_loss(self.loss, self.network, rows, labels) / len(chosen)).backward()
            self.distributed.all_reduce(
                [p.grad for p in self.network.parameters() if p.grad is not None]
            )
            self.optimizer.step()
            self._update_average(step)
        self.epoch += 1

    def _batches(self, first: int, rows: int) -> Iterator[np.ndarray]:
        """The rows of an epoch's steps, out of an endless series of shuffled passes."""
        for step in range(first, first + self.epoch_steps):
            lap, place = divmod(step, self.pass_steps)
            if step == first or place == 0:
                rng = np.random.default_rng([self.seed, lap, 1])
                order = np.resize(rng.permutation(rows), len(self.source.train.labels))
            yield order[place * self.batch_size : (place + 1) * self.batch_size]

    def _my_loss(self, loss: Loss, network: nn.Module, rows: Rows, labels: np.ndarray) -> Tensor:
        """The summed loss over this worker's share of the rows."""
        mine = slice(self.distributed.rank, None, self.distributed.size)
        targets = torch.tensor(labels[mine], device=self.distributed.device)
        losses = loss(network, rows[mine], targets)
        if self.recipe.balanced and (prior := self.source.target.prior):
            losses = losses / (len(prior) * losses.new_tensor(prior)[targets])
        return losses.sum()

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        decay = min(self.recipe.averaging, step / (step + 10))
        for mean, now in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(now, 1 - decay)
        for mean_buffer, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            mean_buffer.copy_(buffer)

    def _validation_rows(self) -> Labelled:
        rows, labels = self.source.validation.sample(MAX_VALIDATION_ROWS)
        if not self.recipe.masking:
            return Labelled(rows, labels)
        # A few rows are repeated, so that the luck of the masks does not choose the epoch.
        chosen = np.tile(np.arange(len(rows)), math.ceil(MIN_MASKED_VALIDATION_ROWS / len(rows)))
        return Labelled(mask_at_random(rows[chosen], np.random.default_rng(0)), labels[chosen])

    @torch.no_grad()
    def _validate(self, validation: Labelled) -> float:
        rows, labels = validation
        total = torch.zeros((), dtype=torch.float64, device=self.distributed.device)
        for start in range(0, len(rows), self.recipe.batch_size):
            batch = slice(start, start + self.recipe.batch_size)
            total += self._my_loss(self.score, self.average, rows[batch], labels[batch])
        self.distributed.all_reduce([total])
        return total.item() / len(rows)

    def _keep_if_best(self, loss: float) -> None:
        self.stale = 0 if loss < self.best_loss * (1 - MIN_PROGRESS) else self.stale + 1
        if loss < self.best_loss:
            self.best_loss, self.best = loss, copy.deepcopy(self.average.state_dict())

    def _state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "progress": (self.epoch, self.stale, self.best_loss, self.best),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epoch, self.stale, self.best_loss, self.best = state["progress"]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch within a block, and give the caller's random state back afterwards."""
    # A GPU has a random state only once CUDA has started, and CUDA may be unable to start.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        yield

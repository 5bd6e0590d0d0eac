"""The training loop of all networks, run in this process or by each worker of Ray Train."""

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
"""A function of a network, rows and their labels that returns each row's loss."""

MIN_IMPROVEMENT = 1e-3
"""For early stopping, a smaller relative fall in the validation loss counts as none."""
MIN_EPOCH_STEPS = 16
MAX_EPOCH_STEPS = 128
MAX_VALIDATION_ROWS = 16_384
MIN_MASKED_VALIDATION_ROWS = 1024


@dataclass(kw_only=True)
class Recipe:
    """The settings of training: AdamW on shuffled batches, with early stopping."""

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
    """Trains a network in place, and leaves it with the weights of its best epoch.

    Training is data-parallel: all workers draw the same batch, each computes the gradient of a
    disjoint part of it, and the gradients are summed.

    Args:
        network: What is trained, already on the device of `distributed`.
        recipe: The settings.
        loss: What training minimises.
        validation_loss: What early stopping watches.
        source: The training and validation rows.
        seed: Fixes the batches, the masks and dropout.
        distributed: This worker's place among all workers.
    """

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        loss: Loss,
        validation_loss: Loss,
        source: Source,
        seed: int,
        distributed: DistributedContext,
    ) -> None:
        self.network = network
        self.recipe = recipe
        self.loss = loss
        self.validation_loss = validation_loss
        self.source = source
        self.seed = seed
        self.distributed = distributed

        self.batch_size = min(recipe.batch_size, len(source.train.labels))
        self.steps_per_pass = len(source.train.labels) // self.batch_size
        self.steps_per_epoch = min(max(self.steps_per_pass, MIN_EPOCH_STEPS), MAX_EPOCH_STEPS)

        self.optimizer = torch.optim.AdamW(
            network.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )
        self.average = copy.deepcopy(network).eval()
        self.epoch = 0
        self.epochs_without_improvement = 0
        self.best_loss = math.inf
        self.best_weights = copy.deepcopy(network.state_dict())

    def run(self) -> None:
        """Train until the validation loss stops falling, from a checkpoint if there is one."""
        checkpoint = self.distributed.restore()
        if checkpoint:
            self._load_state_dict(serialisation.unpack(checkpoint))
        validation = self._validation_rows()
        while not self._finished():
            self._train_epoch()
            loss = self._validate(validation)
            self._keep_if_best(loss)
            if self.distributed.wants_checkpoint():
                state = serialisation.pack(self._state_dict())
                self.distributed.checkpoint(state, self.epoch, loss)
        if self.best_loss == math.inf:
            raise TabtideError(f"Training diverged at lr={self.recipe.lr}. Try a lower one.")
        self.network.load_state_dict(self.best_weights)
        self.network.zero_grad()
        self.network.eval()

    def _finished(self) -> bool:
        out_of_patience = self.epochs_without_improvement >= self.recipe.patience
        return out_of_patience or self.epoch >= self.recipe.epochs

    def _train_epoch(self) -> None:
        # Randomness depends on the epoch alone, so that a resumed run repeats an unbroken one.
        rng = np.random.default_rng([self.seed, self.epoch])
        torch.manual_seed(int(rng.integers(2**31)) + self.distributed.rank)
        self.network.train()
        first_step = self.epoch * self.steps_per_epoch
        train = self.source.window(self.epoch)
        for step, batch in enumerate(self._batches(first_step, len(train.labels)), first_step):
            rows = train.rows[batch]
            if self.recipe.masking:
                rows = mask_at_random(rows, rng)
            self.optimizer.zero_grad()
            loss = self._local_loss(self.loss, self.network, rows, train.labels[batch])
            (loss / len(batch)).backward()
            gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
            self.distributed.all_reduce(gradients)
            self.optimizer.step()
            self._update_average(step)
        self.epoch += 1

    def _batches(self, first_step: int, row_count: int) -> Iterator[np.ndarray]:
        """The row numbers of each step of an epoch, out of an endless series of shuffled passes."""
        for step in range(first_step, first_step + self.steps_per_epoch):
            pass_number, step_in_pass = divmod(step, self.steps_per_pass)
            if step == first_step or step_in_pass == 0:
                rng = np.random.default_rng([self.seed, pass_number, 1])
                # The windows of a large table differ a little in size, while passes must not.
                order = np.resize(rng.permutation(row_count), len(self.source.train.labels))
            start = step_in_pass * self.batch_size
            yield order[start : start + self.batch_size]

    def _local_loss(self, loss: Loss, network: nn.Module, rows: Rows, labels: np.ndarray) -> Tensor:
        """The summed loss over this worker's part of the rows."""
        local = slice(self.distributed.rank, None, self.distributed.size)
        targets = torch.tensor(labels[local], device=self.distributed.device)
        losses = loss(network, rows[local], targets)
        prior = self.source.target.prior
        if self.recipe.balanced and prior:
            losses = losses / (len(prior) * losses.new_tensor(prior)[targets])
        return losses.sum()

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        """Update the exponential moving average of the weights, whose decay warms up from 0."""
        decay = min(self.recipe.averaging, step / (step + 10))
        for mean, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(weight, 1 - decay)
        for mean_buffer, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            mean_buffer.copy_(buffer)

    def _validation_rows(self) -> Labelled:
        rows, labels = self.source.validation.sample(MAX_VALIDATION_ROWS)
        if not self.recipe.masking:
            return Labelled(rows, labels)
        # A small set is repeated, so that the randomness of the masks does not choose the epoch.
        repeated = np.tile(np.arange(len(rows)), math.ceil(MIN_MASKED_VALIDATION_ROWS / len(rows)))
        return Labelled(mask_at_random(rows[repeated], np.random.default_rng(0)), labels[repeated])

    @torch.no_grad()
    def _validate(self, validation: Labelled) -> float:
        """The mean validation loss of the averaged weights, over all workers."""
        rows, labels = validation
        total = torch.zeros((), dtype=torch.float64, device=self.distributed.device)
        for start in range(0, len(rows), self.recipe.batch_size):
            part = slice(start, start + self.recipe.batch_size)
            total += self._local_loss(self.validation_loss, self.average, rows[part], labels[part])
        self.distributed.all_reduce([total])
        return total.item() / len(rows)

    def _keep_if_best(self, loss: float) -> None:
        if loss < self.best_loss * (1 - MIN_IMPROVEMENT):
            self.epochs_without_improvement = 0
        else:
            self.epochs_without_improvement += 1
        if loss < self.best_loss:
            self.best_loss = loss
            self.best_weights = copy.deepcopy(self.average.state_dict())

    def _state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "epoch": self.epoch,
            "epochs_without_improvement": self.epochs_without_improvement,
            "best_loss": self.best_loss,
            "best_weights": self.best_weights,
        }

    def _load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epoch = state["epoch"]
        self.epochs_without_improvement = state["epochs_without_improvement"]
        self.best_loss = state["best_loss"]
        self.best_weights = state["best_weights"]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch within a block, and give the caller's random state back afterwards."""
    # A GPU has a random state only once CUDA has started, and CUDA may be unable to start.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        yield

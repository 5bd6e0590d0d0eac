"""ATLLM's training loop, run in this process or by each worker of Ray Train."""

import logging
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tabtide.data.source import Source
from tabtide.errors import TabtideError
from tabtide.models.atllm.augmentation import TrainingBatch, augmented, for_validation, originals
from tabtide.models.atllm.engine import Engine
from tabtide.models.atllm.prefix_tree import build_trees
from tabtide.models.atllm.prompts import PromptTokenizer
from tabtide.storage import serialisation

log = logging.getLogger(__name__)

WARM_UP = 0.05
"""The fraction of all steps over which the learning rate rises to its peak."""


class FineTuner:
    """Fine-tunes an engine's network, with early stopping.

    All workers build the same prefix trees for a batch, and each takes some of the trees.
    """

    def __init__(
        self, engine: Engine, tokenizer: PromptTokenizer, source: Source, seed: int
    ) -> None:
        self.engine = engine
        self.tokenizer = tokenizer
        self.source = source
        self.seed = seed
        self.settings = engine.settings
        self.distributed = engine.distributed

        self.batch_size = min(self.settings.batch_size, len(source.train.labels))
        steps_per_pass = len(source.train.labels) // self.batch_size
        default_steps = max(steps_per_pass, self.settings.min_epoch_steps)
        self.steps_per_epoch = self.settings.epoch_steps or default_steps
        self.best_weights: dict[str, Tensor] = {}
        """The trainable weights after the best epoch. Only the first worker keeps them."""
        self.losses: dict[str, list[float]] = {"train": [], "validation": []}

    @property
    def epoch(self) -> int:
        """The number of epochs that are done."""
        return len(self.losses["train"])

    def run(self) -> None:
        """Train until the validation loss stops falling, from a checkpoint if there is one."""
        checkpoint = self.distributed.restore()
        if checkpoint:
            engine_state, self.best_weights, self.losses = serialisation.unpack(checkpoint)
            self.engine.load_state_dict(engine_state)
        validation = for_validation(self.source.validation, self.settings.masking)
        while not self._finished():
            train_loss = self._train_epoch()
            validation_loss = self._validate(validation)
            self._end_epoch(train_loss, validation_loss)
            if self.distributed.wants_checkpoint():
                state = (self.engine.state_dict(), self.best_weights, self.losses)
                self.distributed.checkpoint(serialisation.pack(state), self.epoch, validation_loss)

    def batch(self, step: int) -> TrainingBatch:
        """A step's rows. They depend on the step alone, so a resumed run sees the same ones."""
        batch = originals(self.source.train, self.batch_size, step, self.seed)
        if not self.settings.masking:
            return batch
        return augmented(batch, self.settings.copies, np.random.default_rng([self.seed, step, 1]))

    def step(self, batch: TrainingBatch, lr: float) -> float:
        """Take one step of the optimiser, and return this worker's part of the batch's loss."""
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr
        total = 0.0
        for loss in self._local_losses(batch):
            self.engine.backward(loss)
            total += loss.item()
        self.engine.step()
        log.debug("Loss %.4f at lr %.2g", total, lr)
        return total

    def _local_losses(self, batch: TrainingBatch) -> Iterator[Tensor]:
        """The weighted negative log-likelihood of each of this worker's prefix trees."""
        continuations, weights = self.tokenizer.labelled_continuations(batch)
        trees = build_trees(continuations, self.distributed.device, self.distributed.size)
        for tree in trees[self.distributed.rank :: self.distributed.size]:
            likelihoods = self.engine.log_likelihoods(tree)
            yield -likelihoods @ likelihoods.new_tensor(weights[tree.indices])

    def _train_epoch(self) -> float:
        first_step = self.epoch * self.steps_per_epoch
        torch.manual_seed(int(np.random.default_rng([self.seed, first_step, 2]).integers(2**31)))
        self.engine.network.train()
        total = 0.0
        for step in range(first_step, first_step + self.steps_per_epoch):
            total += self.step(self.batch(step), self._lr(step))
        return self._sum_over_workers(total) / self.steps_per_epoch

    def _lr(self, step: int) -> float:
        steps = self.settings.epochs * self.steps_per_epoch
        warm_up = (step + 1) / (WARM_UP * steps)
        decay = 1 - step / steps
        return self.settings.peak_lr * min(warm_up, decay)

    @torch.no_grad()
    def _validate(self, validation: TrainingBatch) -> float:
        self.engine.network.eval()
        return self._sum_over_workers(sum(loss.item() for loss in self._local_losses(validation)))

    def _sum_over_workers(self, local: float) -> float:
        total = torch.tensor(local, dtype=torch.float64, device=self.distributed.device)
        self.distributed.all_reduce([total])
        return total.item()

    def _end_epoch(self, train_loss: float, validation_loss: float) -> None:
        if self.epoch == 0 and not math.isfinite(validation_loss):
            raise TabtideError(f"Training diverged at lr={self.settings.peak_lr}. Try a lower one.")
        if validation_loss < min(self.losses["validation"], default=math.inf):
            self.best_weights = self.engine.weights()
        self.losses["train"].append(train_loss)
        self.losses["validation"].append(validation_loss)
        log.info("Epoch %d: loss %.4f, validation %.4f", self.epoch, train_loss, validation_loss)

    def _finished(self) -> bool:
        if self.epoch == 0:
            return False
        best_epoch = 1 + int(np.nanargmin(self.losses["validation"]))
        out_of_patience = self.epoch - best_epoch >= self.settings.patience
        return out_of_patience or self.epoch >= self.settings.epochs

"""The rows of a training step: original rows, and copies of them with columns removed."""

import math
from typing import NamedTuple

import numpy as np

from tabtide.data.masking import mask_at_random
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled

MIN_VALIDATION_ROWS = 64
MAX_VALIDATION_ROWS = 1024


class TrainingBatch(NamedTuple):
    """Labelled rows, and the order in which each lists its columns, if not the template's."""

    rows: Rows
    labels: np.ndarray
    order: np.ndarray | None = None


def originals(train: Labelled, size: int, step: int, seed: int) -> TrainingBatch:
    """The `size` rows of a step, out of endless shuffled passes over the training rows."""
    rows, labels = train
    steps_per_pass = len(labels) // size
    pass_number, step_in_pass = divmod(step, steps_per_pass)
    rng = np.random.default_rng([seed, pass_number])
    drawn = rng.permutation(len(labels))[: steps_per_pass * size]
    # Batches are stratified by label, so that no step is spent on a chance mix of classes.
    strata = drawn[np.argsort(labels[drawn], kind="stable")].reshape(size, steps_per_pass)
    chosen = rng.permuted(strata, axis=1)[:, step_in_pass]
    return TrainingBatch(rows[chosen], labels[chosen])


def augmented(batch: TrainingBatch, copies: int, rng: np.random.Generator) -> TrainingBatch:
    """The rows, and after them their copies, which keep from one column to all but one.

    Each row lists its columns in a new random order, and a copy loses the end of the list. It thus
    lacks a random set of columns, and yet is a prefix of its original, which is read only once.
    """
    size = len(batch.labels)
    columns = len(batch.rows.schema.columns)
    # The copies of a row are stratified by length: the first is short and the last is long.
    fractions = (np.arange(copies)[:, None] + rng.random((copies, size))) / copies
    copy_lengths = 1 + np.floor(fractions.ravel() * (columns - 1))
    lengths = np.concatenate([np.full(size, columns), copy_lengths])

    original = np.tile(np.arange(size), 1 + copies)
    order = rng.random((size, columns)).argsort()[original]
    position_in_list = order.argsort()
    rows = batch.rows[original].masked(position_in_list >= lengths[:, None])
    return TrainingBatch(rows, batch.labels[original], order)


def for_validation(validation: Labelled, masking: bool) -> TrainingBatch:
    """The rows that early stopping watches. With masking, half of them lose columns."""
    rows, labels = validation.sample(MAX_VALIDATION_ROWS)
    if not masking:
        return TrainingBatch(rows, labels)
    repeated = np.tile(np.arange(len(rows)), math.ceil(MIN_VALIDATION_ROWS / len(rows)))
    return TrainingBatch(mask_at_random(rows[repeated], np.random.default_rng(0)), labels[repeated])

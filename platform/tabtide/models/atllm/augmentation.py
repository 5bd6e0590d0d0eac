"""What a step learns from: original rows, and copies of them with columns removed."""

import math
from typing import NamedTuple

import numpy as np

from tabtide.data.masking import mask_at_random
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled

MIN_VALIDATION_ROWS = 64
MAX_VALIDATION_ROWS = 1024


class Batch(NamedTuple):
    """Labelled rows, and the order in which each lists its columns, if not the usual one."""

    rows: Rows
    labels: np.ndarray
    order: np.ndarray | None = None


def originals(train: Labelled, size: int, step: int, seed: int) -> Batch:
    """A step's rows, out of endless passes over the training rows."""
    rows, labels = train
    steps = len(labels) // size
    lap, place = divmod(step, steps)
    rng = np.random.default_rng([seed, lap])
    drawn = rng.permutation(len(labels))[: steps * size]
    # Each batch spans the labels evenly, so that no step is spent on chasing its class mix.
    strata = drawn[np.argsort(labels[drawn], kind="stable")].reshape(size, steps)
    chosen = rng.permuted(strata, axis=1)[:, place]
    return Batch(rows[chosen], labels[chosen])


def augmented(batch: Batch, copies: int, rng: np.random.Generator) -> Batch:
    """The rows, and after them their copies, which keep from one column to all but one.

    Each row lists its columns in a new random order, and a copy loses the end of the list. It thus
    lacks a random set of columns, and yet is a prefix of its original, which is read only once.
    """
    size, columns = len(batch.labels), len(batch.rows.schema.columns)
    shares = (np.arange(copies)[:, None] + rng.random((copies, size))) / copies
    kept = np.concatenate([np.full(size, columns), 1 + (shares.ravel() * (columns - 1)) // 1])
    chosen = np.tile(np.arange(size), 1 + copies)
    order = rng.random((size, columns)).argsort()[chosen]
    rows = batch.rows[chosen].masked(order.argsort() >= kept[:, None])
    return Batch(rows, batch.labels[chosen], order)


def for_validation(validation: Labelled, masking: bool) -> Batch:
    """The rows that training stops on. With masking, half of them lose columns."""
    rows, labels = validation.sample(MAX_VALIDATION_ROWS)
    if not masking:
        return Batch(rows, labels)
    chosen = np.tile(np.arange(len(rows)), math.ceil(MIN_VALIDATION_ROWS / len(rows)))
    return Batch(mask_at_random(rows[chosen], np.random.default_rng(0)), labels[chosen])

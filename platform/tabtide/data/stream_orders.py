"""The orders in which an experiment plays the target rows."""

from typing import Literal

import numpy as np
import pandas as pd

Stream = Literal["shuffled", "file", "runs", "domains"]
RUN_BLOCKS = 10
RUN_CONCENTRATION = 0.5


def stream_order(stream: Stream, labels: np.ndarray, domains: np.ndarray, seed: int) -> np.ndarray:
    """The positions of the rows, in the order in which they arrive."""
    if stream == "file":
        return np.arange(len(labels))
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    if stream == "shuffled":
        return order
    if stream == "runs":
        blocks = _dirichlet_blocks(labels[order], rng)
    else:
        blocks = pd.factorize(domains, use_na_sentinel=False)[0][order]
    return order[np.argsort(blocks, kind="stable")]


def _dirichlet_blocks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Assign each class's rows to blocks, in shares drawn from a Dirichlet distribution."""
    if labels.dtype.kind == "f":  # a quantity, whose tenths stand in for classes
        labels = np.digitize(labels, np.quantile(labels, np.arange(1, 10) / 10))
    blocks = np.empty(len(labels), dtype=int)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        shares = rng.dirichlet(np.full(RUN_BLOCKS, RUN_CONCENTRATION))
        blocks[members] = rng.choice(RUN_BLOCKS, len(members), p=shares)
    return blocks

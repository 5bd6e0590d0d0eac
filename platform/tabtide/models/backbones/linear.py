"""The ensemble's linear member: a logistic or ridge regression on dense rows."""

import numpy as np
import torch

from tabtide.data.source import Source
from tabtide.models.backbones.boosting import masked_copies, weighted
from tabtide.models.neural import task_loss

MAX_CELLS = 2**23
MAX_ROWS = 50_000
MAX_ITERATIONS = 30
PENALTY = 5.0
COMPLETE_SHARE = 0.7


def fit_linear(source: Source, masking: bool, balanced: bool, seed: int) -> np.ndarray:
    """A row of weights for each position of a dense row, and a last row of intercepts."""
    most = min(MAX_ROWS, MAX_CELLS // (source.schema.layout.width + source.target.outputs))
    part = source.train.sample(most, seed)
    penalty = PENALTY / len(part.labels)
    if masking:
        size = min(most, 2 * len(part.labels))
        part = masked_copies(part, size, np.random.default_rng(seed), COMPLETE_SHARE)
    examples = weighted(part, source.target, balanced)
    x = torch.from_numpy(examples.rows.dense)
    labels, weights = torch.tensor(examples.labels), torch.tensor(examples.weights)
    matrix = torch.zeros(x.shape[1] + 1, source.target.outputs, requires_grad=True)
    optimiser = torch.optim.LBFGS([matrix], max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        losses = task_loss(torch.addmm(matrix[-1], x, matrix[:-1]), labels)
        total = (weights * losses).mean() + penalty * matrix[:-1].square().sum()
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return matrix.detach().numpy()

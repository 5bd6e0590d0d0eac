"""Many token sequences as one prefix tree, so that the model reads what they share only once.

Each token attends to its ancestors alone, with its depth as its position, and so gets the result
that it would in a sequence of its own. There is no padding. The instruction, equal leading cells,
identical rows, and a row with several candidate answers are each read once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

Tokens = tuple[int, ...]

# Attention costs the square of a tree's size, while a GPU needs large trees to keep busy.
TREE_TOKENS_ON_CPU = 256
TREE_TOKENS_ON_GPU = 2048
IMBALANCE_COST = 0.1
"""The cost of one token of difference in size between trees, in tokens that are read twice."""


class Continuation(NamedTuple):
    """A prompt, and an answer whose likelihood is wanted."""

    prompt: Tokens
    answer: Tokens

    @property
    def inputs(self) -> Tokens:
        """What the model has to read: nothing is predicted from the answer's last token."""
        return self.prompt + self.answer[:-1]


@dataclass
class PrefixTree:
    """The tokens of some continuations, with the nodes in depth-first order."""

    indices: list[int] = field(default_factory=list)
    """The index of each of its continuations among all that `build_trees` was given."""
    nodes: list[tuple[int, int]] = field(default_factory=list)
    """The token and the depth of each node."""
    paths: list[list[int]] = field(default_factory=list)
    """The nodes of each continuation."""
    targets: list[tuple[int, int, int]] = field(default_factory=list)
    """For each token of an answer: its continuation, the node that predicts it, and the token."""

    def add(self, index: int, continuation: Continuation, shared: int) -> None:
        """Add a continuation that begins with `shared` tokens of the one before it."""
        path = self.paths[-1][:shared] if self.paths else []
        for token in continuation.inputs[len(path) :]:
            self.nodes.append((token, len(path)))
            path.append(len(self.nodes) - 1)
        predicting_nodes = path[len(continuation.prompt) - 1 :]
        for node, token in zip(predicting_nodes, continuation.answer, strict=True):
            self.targets.append((len(self.indices), node, token))
        self.indices.append(index)
        self.paths.append(path)

    def log_likelihoods(self, network: nn.Module, device: str, dtype: torch.dtype) -> Tensor:
        """The log-probability of each continuation's answer, from one forward pass."""
        # An empty tree still makes a pass, since workers that shard a model must all make one.
        tokens, depths = torch.tensor(self.nodes or [(0, 0)], device=device).T
        continuations, nodes, answers = torch.tensor(self.targets or [(0, 0, 0)], device=device).T
        distinct_nodes, logit_rows = nodes.unique(return_inverse=True)
        logits = network(
            input_ids=tokens[None],
            position_ids=depths[None],
            attention_mask=self._attention_mask(device, dtype)[None, None],
            logits_to_keep=distinct_nodes,
            use_cache=False,
        ).logits[0]
        per_token = logits.float().log_softmax(dim=-1)[logit_rows, answers]
        totals = per_token.new_zeros(len(self.indices) or 1).index_add(0, continuations, per_token)
        return totals[: len(self.indices)]

    def _attention_mask(self, device: str, dtype: torch.dtype) -> Tensor:
        """An additive mask of shape (nodes, nodes), which lets a node see its ancestors."""
        # In depth-first order, a node's descendants are the nodes that directly follow it.
        last_descendant = np.arange(len(self.nodes) or 1)
        for path in filter(None, self.paths):
            last_descendant[path] = np.maximum(last_descendant[path], path[-1])
        key = torch.arange(len(last_descendant), device=device)
        query = key[:, None]
        visible = (key <= query) & (query <= torch.from_numpy(last_descendant).to(device))
        return torch.where(visible, 0.0, -math.inf).to(dtype)


def build_trees(
    continuations: Sequence[Continuation], device: str, workers: int = 1
) -> list[PrefixTree]:
    """Split continuations into trees of about equal size, the same number for each worker."""
    # In sorted order, a sequence shares its longest prefix with the one before it.
    inputs = [continuation.inputs for continuation in continuations]
    order = sorted(range(len(inputs)), key=inputs.__getitem__)
    shared = np.array([0, *(_common_length(inputs[a], inputs[b]) for a, b in pairwise(order))])
    new_tokens = np.array([len(inputs[index]) for index in order]) - shared
    tokens_before = np.cumsum(new_tokens) - new_tokens

    tree_tokens = TREE_TOKENS_ON_CPU if device == "cpu" else TREE_TOKENS_ON_GPU
    tree_count = workers * max(1, round(new_tokens.sum() / tree_tokens / workers))
    # What is shared across a cut is read twice, so each cut moves to where little is shared.
    cuts = set()
    for even_cut in np.linspace(0, new_tokens.sum(), tree_count, endpoint=False):
        costs = shared + IMBALANCE_COST * np.abs(tokens_before - even_cut)
        cuts.add(int(np.argmin(costs)))

    trees: list[PrefixTree] = []
    for position, index in enumerate(order):
        if position in cuts:
            trees.append(PrefixTree())
        trees[-1].add(index, continuations[index], shared[position])
    while len(trees) % workers:
        trees.append(PrefixTree())
    return trees


def _common_length(first: Tokens, second: Tokens) -> int:
    for position, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return position
    return min(len(first), len(second))

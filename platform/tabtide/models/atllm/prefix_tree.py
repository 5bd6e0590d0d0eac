"""Many token sequences as one prefix tree, so that the model reads what they share only once.

Each token attends to its ancestors alone, at its depth as position, and so gets the very result
that it would in a sequence of its own. That one device does away with padding, and shares the
instruction, equal leading cells, identical rows, and a row among all of its candidate answers.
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

PACK_TOKENS = {"cpu": 256, "cuda": 2048}
"""Attention costs the square of a pack's length, while a GPU needs long packs to keep busy."""
UNEVENNESS = 0.1
"""What a token of difference between packs costs, in tokens that are read twice."""


class Question(NamedTuple):
    """A prompt, and an answer whose likelihood is wanted."""

    prompt: Tokens
    answer: Tokens

    @property
    def read(self) -> Tokens:
        """What the model has to read: nothing is predicted from the answer's last token."""
        return self.prompt + self.answer[:-1]


@dataclass
class PrefixTree:
    """A prefix tree, with its nodes in depth-first order."""

    members: list[int] = field(default_factory=list)
    """The place of each of its questions among all that were packed."""
    nodes: list[tuple[int, int]] = field(default_factory=list)
    """The token and the depth of each node."""
    paths: list[list[int]] = field(default_factory=list)
    """The nodes of each question."""
    guesses: list[tuple[int, int, int]] = field(default_factory=list)
    """For each token of an answer: its question, the node that predicts it, and the token."""

    def add(self, member: int, question: Question, shared: int) -> None:
        """Add a question that begins with `shared` tokens of the one before it."""
        path = self.paths[-1][:shared] if self.paths else []
        for token in question.read[len(path) :]:
            self.nodes.append((token, len(path)))
            path.append(len(self.nodes) - 1)
        for node, token in zip(path[len(question.prompt) - 1 :], question.answer, strict=True):
            self.guesses.append((len(self.members), node, token))
        self.members.append(member)
        self.paths.append(path)

    def log_likelihoods(self, network: nn.Module, device: str, dtype: torch.dtype) -> Tensor:
        """The log-probability of each member's answer, from one forward pass."""
        # An empty pack still makes a pass, since sharded workers have to move in step.
        tokens, depths = torch.tensor(self.nodes or [(0, 0)], device=device).T
        owners, nodes, answers = torch.tensor(self.guesses or [(0, 0, 0)], device=device).T
        kept, slots = nodes.unique(return_inverse=True)
        logits = network(
            input_ids=tokens[None],
            position_ids=depths[None],
            attention_mask=self._mask(device, dtype)[None, None],
            logits_to_keep=kept,
            use_cache=False,
        ).logits[0]
        guessed = logits.float().log_softmax(dim=-1)[slots, answers]
        totals = guessed.new_zeros(len(self.members) or 1).index_add(0, owners, guessed)
        return totals[: len(self.members)]

    def _mask(self, device: str, dtype: torch.dtype) -> Tensor:
        # In depth-first order, a node's descendants are the nodes that directly follow it.
        last = np.arange(len(self.nodes) or 1)
        for path in filter(None, self.paths):
            last[path] = np.maximum(last[path], path[-1])
        node = torch.arange(len(last), device=device)
        sees = (node <= node[:, None]) & (node[:, None] <= torch.from_numpy(last).to(device))
        return torch.where(sees, 0.0, -math.inf).to(dtype)


def pack(questions: Sequence[Question], device: str, workers: int = 1) -> list[PrefixTree]:
    """Share questions out among packs of about equal length, the same number for each worker."""
    reads = [question.read for question in questions]
    order = sorted(range(len(reads)), key=reads.__getitem__)
    shared = np.array([0, *(_common(reads[a], reads[b]) for a, b in pairwise(order))])
    added = np.array([len(reads[member]) for member in order]) - shared
    starts, size = np.cumsum(added) - added, PACK_TOKENS[torch.device(device).type]
    count = workers * max(1, round(added.sum() / size / workers))
    # What is shared across a cut is read twice, so each cut moves to where little is shared.
    ideals = np.linspace(0, added.sum(), count, endpoint=False)
    cuts = {int(np.argmin(shared + UNEVENNESS * np.abs(starts - ideal))) for ideal in ideals}
    packs: list[PrefixTree] = []
    for place, member in enumerate(order):
        if place in cuts:
            packs.append(PrefixTree())
        packs[-1].add(member, questions[member], shared[place])
    return packs + [PrefixTree() for _ in range(-len(packs) % workers)]


def _common(first: Tokens, second: Tokens) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))

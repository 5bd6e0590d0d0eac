"""Prediction: the likelihood of every answer, so that no reply is ever parsed."""

import copy
from itertools import product
from typing import Any

import numpy as np
import torch

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.atllm.prefix_tree import Continuation, Tokens, build_trees
from tabtide.models.atllm.prompts import PromptTokenizer

MAX_CONTINUATIONS = 2**14
"""How many are put into prefix trees at once, which bounds memory on large tables."""


class AnswerScorer:
    """A fine-tuned network that gives each answer's likelihood for each row."""

    def __init__(self, network: Any, tokenizer: PromptTokenizer) -> None:
        self.network = network.eval()
        self.tokenizer = tokenizer
        self.dtype = network.dtype
        # Logits in bf16 move in steps of about 0.1, which would show in every probability.
        if self.dtype != torch.float32:
            head = copy.deepcopy(network.get_output_embeddings()).float()
            head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
            network.set_output_embeddings(head)

    def log_likelihoods(self, rows: Rows) -> np.ndarray:
        """Log-probabilities of shape (rows, answers). Equal prompts are scored once."""
        prompts = self.tokenizer.prompts(rows)
        distinct = sorted(set(prompts))
        size = MAX_CONTINUATIONS // len(self.tokenizer.answers)
        starts = range(0, len(distinct), size)
        scores = np.concatenate([self._score(distinct[start : start + size]) for start in starts])
        index_of_prompt = {prompt: index for index, prompt in enumerate(distinct)}
        return scores[[index_of_prompt[prompt] for prompt in prompts]]

    @torch.inference_mode()
    def _score(self, prompts: list[Tokens]) -> np.ndarray:
        continuations = [Continuation(*pair) for pair in product(prompts, self.tokenizer.answers)]
        device = str(self.network.device)
        scores = np.empty(len(continuations))
        for tree in build_trees(continuations, device):
            likelihoods = tree.log_likelihoods(self.network, device, self.dtype)
            scores[tree.indices] = likelihoods.cpu().numpy()
        if not np.isfinite(scores).all():
            raise TabtideError("The language model overflowed. Train it with a lower lr.")
        return scores.reshape(len(prompts), -1)

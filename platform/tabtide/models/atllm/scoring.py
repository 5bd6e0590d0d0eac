"""Prediction: the likelihood of every answer, so that no reply is ever parsed."""

import copy
from typing import Any

import numpy as np
import torch

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.atllm.prefix_tree import Question, Tokens, pack
from tabtide.models.atllm.prompts import Prompter

MAX_QUESTIONS = 2**14
"""How many are packed at once, which bounds memory on large tables."""


class Scorer:
    """A fine-tuned network that answers prompts."""

    def __init__(self, network: Any, prompter: Prompter) -> None:
        self.network, self.prompter, self.dtype = network.eval(), prompter, network.dtype
        # Logits in bf16 move in steps of about 0.1, which would show in every probability.
        if self.dtype != torch.float32:
            head = copy.deepcopy(network.get_output_embeddings()).float()
            head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
            network.set_output_embeddings(head)

    def log_likelihoods(self, rows: Rows) -> np.ndarray:
        """The log-probability of each answer, for each row. Rows that read alike count once."""
        prompts = self.prompter.prompts(rows)
        distinct, size = sorted(set(prompts)), MAX_QUESTIONS // len(self.prompter.answers)
        chunks = (distinct[start : start + size] for start in range(0, len(distinct), size))
        places = {prompt: place for place, prompt in enumerate(distinct)}
        return np.concatenate(list(map(self._score, chunks)))[[places[p] for p in prompts]]

    @torch.inference_mode()
    def _score(self, prompts: list[Tokens]) -> np.ndarray:
        questions = [Question(p, answer) for p in prompts for answer in self.prompter.answers]
        device, dtype = str(self.network.device), self.dtype
        scores = np.empty(len(questions))
        for part in pack(questions, device):
            scores[part.members] = part.log_likelihoods(self.network, device, dtype).cpu().numpy()
        if not np.isfinite(scores).all():
            raise TabtideError("The language model overflowed. Train it with a lower lr.")
        return scores.reshape(len(prompts), -1)

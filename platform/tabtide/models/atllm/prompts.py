"""From rows to the tokens that the model reads."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.atllm.augmentation import TrainingBatch
from tabtide.models.atllm.prefix_tree import Continuation, Tokens
from tabtide.models.atllm.templates import Template

CACHED_TEXTS = 2**18


class PromptTokenizer:
    """Tokenises each distinct list item once, and joins the tokens into prompts."""

    def __init__(self, template: Template, tokenizer: Any, max_tokens: int) -> None:
        self.template = template
        self.tokenizer = tokenizer
        self.max_tokens = max_tokens
        self._tokens = lru_cache(CACHED_TEXTS)(self._tokenise)
        adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._start = (tokenizer.bos_token_id,) if adds_bos else ()
        self.answers = self._answers()

    def prompts(self, rows: Rows, order: np.ndarray | None = None) -> list[Tokens]:
        """Each row's prompt. A row that is too long for the model is refused."""
        prompts = []
        for texts in self.template.prompts(rows, order):
            tokens = list(self._start)
            for text in texts:
                tokens += self._tokens(text)
            prompts.append(tuple(tokens))
        longest = max(map(len, prompts)) + max(map(len, self.answers))
        if longest > self.max_tokens:
            raise TabtideError(
                f"A row takes {longest:,} tokens, and the language model reads at most "
                f"{self.max_tokens:,}. Drop columns with long names or text, or change the base."
            )
        return prompts

    def labelled_continuations(self, batch: TrainingBatch) -> tuple[list[Continuation], np.ndarray]:
        """The rows with their right answers, and the weight of each in the batch's mean loss."""
        prompts = self.prompts(batch.rows, batch.order)
        soft_labels = self.template.soft_labels(batch.labels)
        rows, answers = np.nonzero(soft_labels)
        continuations = [
            Continuation(prompts[row], self.answers[answer])
            for row, answer in zip(rows, answers, strict=True)
        ]
        return continuations, soft_labels[rows, answers] / len(prompts)

    def _tokenise(self, text: str) -> Tokens:
        # Splitting keeps a cell that spells a special token as ordinary text.
        return tuple(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def _answers(self) -> list[Tokens]:
        answers = [self._tokens(answer) for answer in self.template.answers]
        neighbours = list(pairwise(sorted(answers)))
        for first, second in neighbours:
            if first == second:
                name = self.template.answers[answers.index(first)].strip()
                raise TabtideError(f"Two classes both read as {name!r} to the model. Rename one.")
        # Without an ending, "low" would be at least as likely as "low risk" on every row.
        if any(second[: len(first)] == first for first, second in neighbours):
            return [answer + self._tokens("\n") for answer in answers]
        return answers

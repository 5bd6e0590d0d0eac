"""From rows to the tokens that the model reads."""

from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.atllm.augmentation import Batch
from tabtide.models.atllm.prefix_tree import Question, Tokens
from tabtide.models.atllm.templates import Template

CACHED_PIECES = 2**18


class Prompter:
    """Tokenises each distinct item of the list once, and joins the tokens into prompts."""

    def __init__(self, template: Template, tokenizer: Any, max_tokens: int) -> None:
        self.template, self.tokenizer, self.max_tokens = template, tokenizer, max_tokens
        self._tokens = lru_cache(CACHED_PIECES)(self._tokenise)
        bos = tokenizer.bos_token_id
        self._start = (bos,) if tokenizer.encode("a")[0] == bos else ()
        self.answers = self._answers()

    def prompts(self, rows: Rows, order: np.ndarray | None = None) -> list[Tokens]:
        """Each row's prompt. A row that is too long for the model is refused."""
        texts = self.template.prompts(rows, order)
        prompts = [tuple(chain(self._start, *map(self._tokens, pieces))) for pieces in texts]
        longest = max(map(len, prompts)) + max(map(len, self.answers))
        if longest > self.max_tokens:
            raise TabtideError(
                f"A row takes {longest:,} tokens, and the language model reads at most "
                f"{self.max_tokens:,}. Drop columns with long names or text, or change the base."
            )
        return prompts

    def lessons(self, batch: Batch) -> tuple[list[Question], np.ndarray]:
        """The rows with their right answers, and the weight of each in the mean loss."""
        prompts, shares = self.prompts(batch.rows, batch.order), self.template.soft_labels(batch.labels)
        pairs = np.nonzero(shares)
        questions = [Question(prompts[i], self.answers[k]) for i, k in zip(*pairs, strict=True)]
        return questions, shares[pairs] / len(prompts)

    def _tokenise(self, text: str) -> Tokens:
        # Splitting keeps a cell that spells a special token as ordinary text.
        return tuple(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )

    def _answers(self) -> list[Tokens]:
        answers = [self._tokens(answer) for answer in self.template.answers]
        for first, second in pairwise(sorted(answers)):
            if first == second:
                name = self.template.answers[answers.index(first)].strip()
                raise TabtideError(f"Two classes both read as {name!r} to the model. Rename one.")
        # Without an ending, "low" would be at least as likely as "low risk" on every row.
        if any(second[: len(first)] == first for first, second in pairwise(sorted(answers))):
            return [answer + self._tokens("\n") for answer in answers]
        return answers

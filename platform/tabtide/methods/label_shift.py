"""What the methods that correct for the class mix have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.methods.method import Context, Method
from tabtide.models.calibration import MAX_VALIDATION_ROWS, reweight
from tabtide.models.model import Model
from tabtide.models.output import Output, normalise
from tabtide.registry import Count

_SCORES: WeakKeyDictionary[Model, np.ndarray] = WeakKeyDictionary()


def validation_probabilities(model: Model, source: Source) -> tuple[Labelled, np.ndarray]:
    """Validation rows and the model's probabilities, which all `prepare` steps share."""
    sample = source.validation.sample(min(MAX_VALIDATION_ROWS, model.backbone.probe_rows))
    if model not in _SCORES:
        _SCORES[model] = model.scores(sample.rows)
    return sample, _SCORES[model]


@dataclass(kw_only=True)
class MixEstimator(Method):
    """Estimates the class mix of the latest rows, and applies Bayes' rule."""

    needs = ("classes", "summary")
    state = ("recent",)

    window: Count = 512
    """The estimate uses this many of the latest rows, or the whole batch if that is more."""

    def start(self, context: Context) -> None:
        super().start(context)
        self.summary = context.summary
        self.source_mix = self.model.prior
        self.recent = np.empty((0, len(self.source_mix)))

    def step(self, rows: Rows) -> Output:
        p = self._scores(rows)
        recent = np.vstack([self.recent, p])[-max(self.window, len(p)) :]
        self.recent = recent[-self.window :]
        return self._correct(p, recent)

    def infer(self, rows: Rows) -> Output:
        return self._correct(self._scores(rows), self.recent)

    def _correct(self, p: np.ndarray, recent: np.ndarray) -> Output:
        """Apply Bayes' rule to `p`, for the class mix of the `recent` probabilities."""
        counts = self.source_mix  # a pseudo-count of one source row keeps every class possible
        if len(recent):
            # A restored array is laid out by rows, and sums must round alike after a restart.
            counts = counts + len(recent) * self._estimate(np.ascontiguousarray(recent))
        mix = normalise(counts)
        return Output(reweight(p, mix / self.source_mix), prior=mix)

    def _scores(self, rows: Rows) -> np.ndarray:
        return self.model.scores(rows)

    @abstractmethod
    def _estimate(self, p: np.ndarray) -> np.ndarray:
        """The class mix of the rows that have these probabilities."""

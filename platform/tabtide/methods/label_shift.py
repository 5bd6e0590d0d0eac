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


def validation_scores(model: Model, source: Source) -> tuple[Labelled, np.ndarray]:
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
        output, self.recent = self._correct(rows)
        return output

    def infer(self, rows: Rows) -> Output:
        return self._correct(rows)[0]

    def _correct(self, rows: Rows) -> tuple[Output, np.ndarray]:
        """The corrected batch, and the window that ends with it."""
        p = self._scores(rows)
        # A restored array is laid out by rows, and sums must round alike after a restart.
        recent = np.ascontiguousarray(np.vstack([self.recent, p])[-max(self.window, len(p)) :])
        # A pseudo-count of one source row keeps every class possible.
        mix = normalise(len(recent) * self._estimate(recent) + self.source_mix)
        return Output(reweight(p, mix / self.source_mix), prior=mix), recent[-self.window :]

    def _scores(self, rows: Rows) -> np.ndarray:
        return self.model.scores(rows)

    @abstractmethod
    def _estimate(self, p: np.ndarray) -> np.ndarray:
        """The class mix of the rows that have these probabilities."""

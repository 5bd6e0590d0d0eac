"""ODS: test-time adaptation under open-world data shift (Zhou et al., 2023)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tabtide.data.rows import Rows
from tabtide.methods.lame import LAME
from tabtide.methods.method import Context
from tabtide.models.output import Output, normalise
from tabtide.registry import Count, NonNegative

if TYPE_CHECKING:
    from tabtide.methods.gradient import Learner


@dataclass(kw_only=True)
class ODS(LAME):
    """Blend the model with LAME, and learn on a reservoir in which rare classes weigh more.

    With `lr=0`, or a backbone that is not a network, it adjusts the outputs alone.
    """

    predicts = "before"
    state = ("learner", "reservoir", "rng")

    lr: NonNegative = 3e-3
    memory: Count = 64
    """Rows in the reservoir, and the latest predictions from which the class mix is counted."""

    def start(self, context: Context) -> None:
        super().start(context)
        self.learner: Learner | None = None
        if self.lr and self.model.backbone.is_network:
            from tabtide.methods import gradient  # it imports torch, which only a network needs

            self.learner = gradient.Learner(self.model, "adam", lr=self.lr)
        self.reservoir = Reservoir(self.memory)
        self.rng = np.random.default_rng(context.seed)

    def step(self, rows: Rows) -> Output:
        output = self.infer(rows)
        if self.learner:
            inputs = self.learner.inputs(rows).cpu().numpy()
            self.reservoir.offer(inputs, output.predictions, self.rng)
            self._learn(self.learner)
        return output

    def infer(self, rows: Rows) -> Output:
        """norm(√(p Z)), where Z is LAME's output from the source model's probabilities."""
        source = self.model.scores(rows)
        if self.learner:
            p, features = self.learner.scores_and_features(rows)
        else:
            p, features = source, self.model.backbone.features(rows)
        return Output(normalise(np.sqrt(p * self._smooth(source, features)) + 1e-12))

    def _learn(self, learner: "Learner") -> None:
        """One step on the reservoir's entropy, in which a class of share w has weight 1.1 - w."""
        from tabtide.methods.gradient import entropy

        kept = self.reservoir.kept
        mix = np.bincount(kept["latest"], minlength=len(self.model.classes)) / len(kept["latest"])
        weights = normalise(1.1 - mix[kept["labels"]])
        entropies = entropy(learner.logits_of_inputs(kept["inputs"]))
        learner.descend(entropies @ entropies.new_tensor(weights))


class Reservoir:
    """A uniform sample of each predicted class so far, in shares as equal as they can be."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.kept: dict[str, np.ndarray] = {}

    def offer(self, inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
        """Give each row a random key. The classes then take turns to keep their lowest keys."""
        new = {"inputs": inputs, "labels": labels, "tickets": rng.random(len(labels))}
        pool = {key: self._after(key, values) for key, values in new.items()}
        turns = pd.Series(pool["tickets"]).groupby(pool["labels"]).rank()
        chosen = np.lexsort([pool["tickets"], turns])[: self.size]
        latest = self._after("latest", labels)[-self.size :]
        self.kept = {key: values[chosen] for key, values in pool.items()} | {"latest": latest}

    def _after(self, key: str, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.kept[key], values]) if self.kept else values

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.kept

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.kept = state

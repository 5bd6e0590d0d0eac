"""ODS: test-time adaptation under open-world data shift (Zhou et al., 2023)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Learner, entropy
from tabtide.methods.lame import LAME
from tabtide.methods.method import Context
from tabtide.models.neural import Neural
from tabtide.models.output import Output, normalise, softmax
from tabtide.registry import Count, NonNegative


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
        learns = self.lr and isinstance(self.model.backbone, Neural)
        self.learner = Learner(self.model, "adam", lr=self.lr) if learns else None
        self.reservoir = Reservoir(self.memory)
        self.rng = np.random.default_rng(context.seed)

    def step(self, rows: Rows) -> Output:
        source = self.model.scores(rows)
        if not self.learner:
            return Output(self._blend(source, source, self.model.backbone.features(rows)))
        network, inputs = self.learner.network, self.learner.inputs(rows)
        with torch.no_grad():
            features = network.body(inputs)
            p = softmax(network.head(features).cpu().numpy())
        scores = self._blend(p, source, features.cpu().numpy())
        self.reservoir.offer(inputs.cpu().numpy(), scores.argmax(axis=1), self.rng)
        self._learn(self.learner, inputs.device)
        return Output(scores)

    def _blend(self, p: np.ndarray, source: np.ndarray, features: np.ndarray) -> np.ndarray:
        return normalise(np.sqrt(p * self._smooth(source, features)) + 1e-12)

    def _learn(self, learner: Learner, device: torch.device) -> None:
        kept = self.reservoir.kept
        mix = np.bincount(kept["latest"], minlength=len(self.model.classes)) / len(kept["latest"])
        entropies = entropy(learner.network(torch.from_numpy(kept["inputs"]).to(device)))
        learner.descend(entropies @ entropies.new_tensor(normalise(1.1 - mix[kept["labels"]])))


class Reservoir:
    """A uniform sample of each predicted class so far, in shares as equal as they can be."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.kept: dict[str, np.ndarray] = {}

    def offer(self, inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
        """Give each row a random ticket. The classes then take turns to keep their lowest."""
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

"""EATA: efficient test-time adaptation without forgetting (Niu et al., 2022)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.gradient import Filtered, Learner, entropy
from tabtide.methods.method import Context
from tabtide.models.model import Model
from tabtide.registry import NonNegative, Positive, Share

FISHER_ROWS = 512
FISHER_BATCH = 64
DECAY = 0.9


@dataclass(kw_only=True)
class EATA(Filtered):
    """Minimise the entropy of reliable, novel rows, and hold the weights that matter in place."""

    needs = ("classes", "network", "summary")
    state = ("learner", "typical")

    lr: Positive = 2.5e-4
    epsilon: Share | None = None
    """A row is novel if its cosine to the running prediction is below this; None scales with K."""
    beta: NonNegative = 2000.0
    """The weight of the Fisher penalty."""

    @classmethod
    @torch.enable_grad()
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, Tensor]:
        """Each weight's mean squared batch gradient, against the model's own labels."""
        learner = Learner(model, "sgd")
        weights = dict(learner.network.named_parameters())
        fisher = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        batches = list(source.validation.sample(FISHER_ROWS, seed).rows.batches(FISHER_BATCH))
        for rows in batches:
            logits = learner.logits(rows)
            learner.backward(F.cross_entropy(logits, logits.argmax(dim=1)))
            for name, weight in weights.items():
                if weight.grad is not None:
                    fisher[name] += weight.grad**2 / len(batches)
        return {name: values.cpu() for name, values in fisher.items()}

    def start(self, context: Context) -> None:
        super().start(context)
        names = {weight: name for name, weight in self.learner.network.named_parameters()}
        self.fisher = [context.summary[names[w]].to(w.device) for w in self.learner.weights]
        self.typical: Tensor | None = None

    def _learn(self, rows: Rows) -> None:
        logits = self.learner.logits(rows)
        entropies, p = entropy(logits), logits.detach().softmax(dim=1).cpu()
        limit = self._limit(entropies)
        kept = (entropies < limit).cpu() & self._novel(p)
        if not kept.any():
            return
        mean = p[kept].mean(dim=0)
        self.typical = mean if self.typical is None else mean.lerp(self.typical, DECAY)
        weighted = entropies[kept] * torch.exp(limit - entropies[kept].detach())
        self.learner.descend(weighted.mean() + self.beta * self._forgetting())

    def _novel(self, p: Tensor) -> Tensor:
        classes = p.shape[1]
        # No row is further from a balanced mean than 1/√K, so the authors' 0.05 stops all learning
        # with few classes. 1.3/√K is near it at 1,000 classes; with two, no threshold works.
        if self.typical is None or (self.epsilon is None and classes == 2):
            return torch.ones(len(p), dtype=torch.bool)
        epsilon = 1.3 / math.sqrt(classes) if self.epsilon is None else self.epsilon
        return F.cosine_similarity(p, self.typical[None]) < epsilon

    def _forgetting(self) -> Tensor:
        parts = zip(self.fisher, self.learner.weights, self.learner.origin, strict=True)
        return torch.stack([(f * (now - then) ** 2).sum() for f, now, then in parts]).sum()

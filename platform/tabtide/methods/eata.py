"""EATA: efficient test-time adaptation without forgetting (Niu et al., 2022)."""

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

FISHER_ROWS = 2000
FISHER_BATCH = 64
DECAY = 0.9


@dataclass(kw_only=True)
class EATA(Filtered):
    """Minimise the entropy of reliable, novel rows, and hold the weights that matter in place."""

    needs = ("classes", "network", "summary")
    state = ("learner", "typical")

    lr: Positive = 1e-4
    epsilon: Share | None = None
    """A row is novel if its cosine to the running prediction is below this; by default, the median.

    No cosine to a balanced mean is below 1/√K, so the authors' 0.05 needs hundreds of classes.
    """
    beta: NonNegative = 2000.0
    """The weight of the Fisher penalty. It can make SGD diverge; Adam's steps are bounded."""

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

    def _reset(self) -> None:
        super()._reset()
        self.typical = None

    def _learn(self, rows: Rows) -> None:
        logits = self.learner.logits(rows)
        entropies, p = entropy(logits), logits.detach().softmax(dim=1)
        limit = self._limit(entropies)
        reliable = entropies < limit
        entropies, p = entropies[reliable], p[reliable]
        kept = self._novel(p)
        if not kept.any():
            return
        mean = p[kept].mean(dim=0).cpu()
        self.typical = mean if self.typical is None else mean.lerp(self.typical, DECAY)
        weighted = entropies[kept] * torch.exp(limit - entropies[kept].detach())
        self.learner.descend(weighted.mean() + self.beta * self._forgetting())

    def _novel(self, p: Tensor) -> Tensor:
        """Which of the reliable rows are unlike the running prediction."""
        if self.typical is None:
            return torch.ones_like(p[:, 0], dtype=torch.bool)
        cosines = F.cosine_similarity(p, self.typical.to(p.device)[None])
        return cosines <= cosines.median() if self.epsilon is None else cosines < self.epsilon

    def _forgetting(self) -> Tensor:
        parts = zip(self.fisher, self.learner.weights, self.learner.origin, strict=True)
        return torch.stack([(f * (now - then) ** 2).sum() for f, now, then in parts]).sum()

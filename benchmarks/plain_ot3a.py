"""OT3A as one would first write it in torch: the reference for the speed benchmarks.

It uses cdist, a dense solve and a backward pass over the whole batch, in the reading of `ot3a`.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.methods.ot3a import MIN_LABEL_MASS, OT3A


class PlainOT3A:
    """Takes its numbers from the settings of an `OT3A`, and none of its code."""

    def __init__(self, network: nn.Module, source_prior: list[float], settings: "OT3A") -> None:
        self.network, self.settings = copy.deepcopy(network), settings
        self.source_prior = torch.tensor(source_prior)
        self.optimiser = torch.optim.Adam(self.network.parameters(), lr=settings.lr)

    def step(self, x: Tensor) -> Tensor:
        """Probabilities for a batch of dense rows."""
        s, n = self.settings, len(x)
        logits = self.network(x)
        p = logits.detach().softmax(dim=1)
        classes = p.shape[1]
        confidence, labels = F.normalize(p / p.mean(dim=0), p=1).max(dim=1)
        distance = torch.cdist(x, x).fill_diagonal_(torch.inf)

        cfp = torch.zeros(n, dtype=torch.bool)
        for label in labels.unique():
            own = confidence[labels == label]
            cfp[labels == label] = own >= own.quantile(1 - s.tau_p)
        neighbours = distance.topk(min(s.neighbours, n - 1), largest=False).indices
        consistency = (labels[neighbours] == labels[:, None]).float().mean(dim=1)
        c2p = cfp & (consistency >= consistency.quantile(1 - s.tau_c))

        prior = F.normalize(p / self.source_prior, p=1).mean(dim=0)
        if c2p.any():
            if s.affinity == "rbf":
                affinity = (-(distance**2) / (2 * s.sigma**2)).softmax(dim=1)
            else:
                nearest = distance.topk(min(s.k, n - 1), largest=False).indices
                affinity = torch.zeros(n, n).scatter_(1, nearest, 1 / nearest.shape[1])
            seeds = (1 - s.alpha) * F.one_hot(labels, classes) * c2p[:, None]
            spread = torch.linalg.solve(torch.eye(n) - s.alpha * affinity, seeds)
            propagated = torch.where(
                spread.sum(dim=1) < MIN_LABEL_MASS, labels, spread.argmax(dim=1)
            )
            zeta = (labels[c2p].bincount(minlength=classes) / c2p.sum() - 1 / classes).norm()
            prior = zeta * propagated.bincount(minlength=classes) / n + (1 - zeta) * prior

            entropy = -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)
            loss = F.cross_entropy(logits, labels, reduction="none") + entropy
            self.optimiser.zero_grad()
            loss[c2p].mean().backward()
            self.optimiser.step()
        return F.normalize(p * prior / self.source_prior, p=1)

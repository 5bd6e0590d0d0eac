"""OT3A's equations in plain NumPy, one row at a time, with no thought for speed."""

import numpy as np


def norm(z):
    return z / z.sum(axis=-1, keepdims=True)


def passes(values, tau, quantiles):
    return values >= np.quantile(values, tau if quantiles == "above" else 1 - tau) - 1e-12


def correct(x, p, source_prior, s):
    """Sections 3.1 and 3.2 for the settings `s`: probabilities, class mix, C2P, pseudo-labels."""
    n, classes = p.shape
    scores = norm(p / p.mean(axis=0)) if s.pseudo_labels == "relative" else p
    labels = scores.argmax(axis=1)
    distance = np.linalg.norm(x[:, None] - x[None], axis=2)

    top = np.sort(scores, axis=1)
    confidence = top[:, -1] if s.confidence == "probability" else np.log(top[:, -1] / top[:, -2])
    cfp = np.zeros(n, dtype=bool)
    for c in np.unique(labels):
        cfp[labels == c] = passes(confidence[labels == c], s.tau_p, s.quantiles)

    consistency = np.zeros(n)
    for i in range(n):
        nearest = s.neighbourhood == "nearest"
        radius = np.sort(distance[i])[s.neighbours] if nearest else distance.mean()
        consistency[i] = np.mean(labels[distance[i] <= radius] == labels[i])
    csp = passes(consistency, s.tau_c, s.quantiles)
    c2p = (cfp | (not s.cfp)) & (csp | (not s.csp))

    affinity = np.zeros((n, n))
    for i in range(n):
        if s.affinity == "knn":
            affinity[i, np.argsort(distance[i])[1 : s.k + 1]] = 1 / s.k
        else:
            affinity[i] = np.exp(-(distance[i] ** 2) / (2 * s.sigma**2)) * (np.arange(n) != i)
    seeds = np.eye(classes)[labels] * c2p[:, None]
    spread = (1 - s.alpha) * np.linalg.inv(np.eye(n) - s.alpha * norm(affinity)) @ seeds
    propagated = np.where(spread.sum(axis=1) < 1e-4, labels, spread.argmax(axis=1))

    p_l = np.bincount(propagated, minlength=classes) / n
    p_i = (norm(p / source_prior) if s.model_estimate == "rebalanced" else p).mean(axis=0)
    q = np.bincount(labels[c2p], minlength=classes) / c2p.sum()
    zeta = np.sqrt(((q - 1 / classes) ** 2).sum())
    p_t = zeta * p_l + (1 - zeta) * p_i
    return norm(p * p_t / source_prior), p_t, c2p, labels


def logit_gradient(p, labels, s):
    """Section 3.3: the gradient of the mean loss over C2P with respect to its rows' logits."""
    entropy = -(p * np.log(p)).sum(axis=1, keepdims=True)
    pseudo = p - np.eye(p.shape[1])[labels]
    return (s.pl * pseudo - s.em * p * (np.log(p) + entropy)) / len(p)

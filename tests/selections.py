"""Ways to order and select rows that leave the relation between columns and label as it is."""

from typing import NamedTuple

import numpy as np

NO_ROWS = np.empty(0, dtype=int)


class Selection(NamedTuple):
    """Positions of rows: those that are scored, after a history that is played and not scored."""

    scored: np.ndarray
    history: np.ndarray = NO_ROWS


def selections(p, dense, seed, repeats=3072):
    """Each kind of selection by name, given the model's probabilities and the dense rows."""
    rng, rows = np.random.default_rng(seed), len(p)
    shuffled = rng.permutation(rows)
    risk = 1 - p[:, p.mean(axis=0).argmax()]
    log_odds = np.log((risk + 1e-9) / (1 - risk + 1e-9))
    other_score = log_odds + 0.4 * log_odds.std() * rng.normal(size=rows)

    def sorted_by(values):
        return shuffled[np.argsort(values[shuffled], kind="stable")]

    by_risk = sorted_by(risk)
    queue = rng.permutation(by_risk[-int(0.15 * rows) :])
    found = {
        "shuffled": Selection(shuffled),
        "sorted by score, rising": Selection(by_risk),
        "sorted by score, falling": Selection(by_risk[::-1]),
        "sorted by another model's score": Selection(sorted_by(-other_score)),
        "queue of the highest scores": Selection(queue),
        "queue of the least sure": Selection(
            rng.permutation(sorted_by(p.max(axis=1))[: rows // 5])
        ),
        "queue after ordinary days": Selection(queue, history=shuffled[:3072]),
        "ordinary days after a queue": Selection(shuffled[:2048], history=queue),
        "ordinary days after retries": Selection(shuffled[:2048], np.full(repeats, by_risk[-1])),
    }
    correlations = np.abs((dense - dense.mean(axis=0)).T @ risk) / (dense.std(axis=0) + 1e-9)
    for name, column in zip(["first", "second"], np.argsort(-correlations), strict=False):
        values = dense[:, column]
        found[f"sorted by the {name} column"] = Selection(sorted_by(-values))
        for side, signed in (("high", values), ("low", -values)):
            segment = shuffled[signed[shuffled] > np.quantile(signed, 0.7)]
            if len(segment) >= 500:
                found[f"segment with the {name} column {side}"] = Selection(segment)
    return found

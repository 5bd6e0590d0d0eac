"""How well `wrap` checks validation rows, and how well it undoes class weights.

For each of the fourteen streams, 4,000 source rows are drawn at random. A random forest and a
LightGBM model are fitted on half of them, and each is wrapped twice: with its training rows as the
validation rows, which should be refused, and with the other half, which should not. The table
gives the share of the models that were refused.

For each classification stream, LightGBM and a logistic regression are also fitted with
`class_weight="balanced"`, wrapped with `prior=` alone, and adapted by `auto` to the held-out half.
The table gives the log loss of the model's own probabilities and of `auto`'s.
"""

import argparse
import logging

import lightgbm
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streams
import tabtide

ROWS = 4000
TREES = {"n_estimators": 50, "n_jobs": 1, "random_state": 0}


def halves(name, seed):
    """Two sets of (features, labels), with text as codes and gaps as -1."""
    source = streams.read(name)[0]
    table = source.sample(min(ROWS, len(source)), random_state=seed)
    labels = table.pop(streams.TARGET)
    for column in table.select_dtypes(exclude="number"):
        table[column] = pd.factorize(table[column])[0]
    table = table.fillna(-1)
    return (table[::2], labels[::2]), (table[1::2], labels[1::2])


def is_refused(estimator, validation):
    try:
        tabtide.wrap(estimator, validation)
    except tabtide.TabtideError as error:
        if "training rows" not in str(error):
            raise
        return True
    return False


def refusals(name, training, held_out):
    if streams.task(name) == "classification":
        forest, boosting = RandomForestClassifier, lightgbm.LGBMClassifier
    else:
        forest, boosting = RandomForestRegressor, lightgbm.LGBMRegressor
    row = {}
    for label, estimator in (
        ("forest", forest(max_features=0.33, **TREES)),
        ("lightgbm", boosting(verbosity=-1, **TREES)),
    ):
        estimator.fit(*training)
        row[f"{label}, training rows refused"] = is_refused(estimator, training)
        row[f"{label}, held-out rows refused"] = is_refused(estimator, held_out)
    return row


def weighted_losses(training, held_out):
    linear = LogisticRegression(class_weight="balanced", max_iter=500)
    trees = lightgbm.LGBMClassifier(class_weight="balanced", verbosity=-1, **TREES)
    features, labels = held_out
    row = {}
    for label, estimator in (
        ("linear", make_pipeline(StandardScaler(), linear)),
        ("lightgbm", trees),
    ):
        estimator.fit(*training)
        model = tabtide.wrap(estimator, prior=training[1].value_counts())
        adapted = tabtide.adapt(model).step(features).drop(columns="prediction")
        own = estimator.predict_proba(features)
        row[f"weighted {label}, own log loss"] = log_loss(labels, own, labels=model.classes)
        row[f"weighted {label}, auto's log loss"] = log_loss(labels, adapted, labels=model.classes)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    logging.disable(logging.WARNING)
    rows = []
    for name in streams.STREAMS:
        for seed in range(parser.parse_args().seeds):
            training, held_out = halves(name, seed)
            row = {"stream": name} | refusals(name, training, held_out)
            if streams.task(name) == "classification":
                row |= weighted_losses(training, held_out)
            rows.append(row)
    streams.record("wrapping", pd.DataFrame(rows).groupby("stream", sort=False).mean())


if __name__ == "__main__":
    main()

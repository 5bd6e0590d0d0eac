"""Encode the labels that a user sends, which may be empty or name a class that is new."""

import difflib
import logging

import numpy as np
import pandas as pd

from tabtide.data.columns import Codes, Scalar, scalar
from tabtide.data.privacy import MIN_ROWS
from tabtide.data.source import unlabelled
from tabtide.data.target import Target
from tabtide.errors import TabtideError, listing

log = logging.getLogger(__name__)

MIN_SIMILARITY = 0.75
"""A rare label that is this like the name of a class, by difflib's ratio, is a misspelling."""
MAX_NEW_CLASSES = 20
"""Or as many as the model has, if that is more. Beyond it, the labels are of some other column."""


def with_classes(target: Target, new_classes: list[Scalar]) -> Target:
    """The target with further classes, which the source never had, after its own."""
    if not new_classes:
        return target
    prior = [*target.prior, *[0.0] * len(new_classes)]
    return Target(name=target.name, classes=[*target.classes, *new_classes], prior=prior)


def encode_labels(
    target: Target, new_classes: list[Scalar], labels: pd.Series
) -> tuple[np.ndarray, np.ndarray, list[Scalar]]:
    """Encode labels for a model's target, to which earlier labels have added `new_classes`.

    Returns:
        The positions of the labels that can be used, their class codes or standardised values,
        and all the new classes so far.
    """
    known = np.flatnonzero(~unlabelled(labels))
    labels = labels.iloc[known].rename(target.name)
    if not len(known):
        return known, np.empty(0), new_classes
    if not target.classes:
        values = target.encode(labels)
        finite = np.isfinite(values)
        return known[finite], values[finite], new_classes

    classes = [*target.classes, *new_classes]
    codes = Codes(classes).of(labels)
    kept = ~labels.isin(_misspellings(labels[np.isnan(codes)], classes)).to_numpy()
    known, labels, codes = known[kept], labels[kept], codes[kept]
    unseen = labels[np.isnan(codes)].unique().tolist()
    limit = len(target.classes) + max(MAX_NEW_CLASSES, len(target.classes))
    for value in unseen:
        if np.isnan(Codes(classes)[value]):
            classes.append(scalar(value.strip() if isinstance(value, str) else value))
        if len(classes) > limit:
            break
    added = len(classes) - len(target.classes) - len(new_classes)
    recoded = added > 1 and np.isnan(codes).all()
    if recoded or len(classes) > limit:
        raise TabtideError(
            f"The labels ({listing(unseen, most=5)}) are not the classes of {target.name!r} "
            f"({listing(target.classes, most=5)}). Nothing was learnt: spell them as the source "
            "did. A few new classes are taken when they come beside known ones."
        )
    if added:
        codes = Codes(classes).of(labels)
    return known, codes.astype(np.int64), classes[len(target.classes) :]


def _misspellings(unseen: pd.Series, classes: list[Scalar]) -> list[str]:
    """The rare labels that are nearly the name of a class. Numbered classes all look alike."""
    names = [name for name in classes if isinstance(name, str)]
    found = []
    for value, count in unseen.value_counts().items():
        if not isinstance(value, str) or not 0 < count < MIN_ROWS or any(map(str.isdigit, value)):
            continue
        nearest = difflib.get_close_matches(value, names, n=1, cutoff=MIN_SIMILARITY)
        if nearest:
            log.warning("Skipped the label %r, which looks like a slip for %r.", value, nearest[0])
            found.append(value)
    return found

"""`tabtide.evaluate`: how each method would have done on a table whose labels have arrived."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabtide.adapter import Adapter
from tabtide.data.headers import find_header
from tabtide.data.source import with_labels
from tabtide.errors import DivergedError, TabtideError, UnsupportedError, listing
from tabtide.evaluation.evaluator import Evaluator, play
from tabtide.evaluation.options import RunOptions, display_name, split_entry
from tabtide.methods import METHODS, default_methods
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.registry import Choice, as_entry

log = logging.getLogger(__name__)


def evaluate(
    model: Model,
    table: Any,
    methods: Iterable[Choice] | None = None,
    *,
    batch_size: int = 512,
    label_delay: int | None = None,
    label_share: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Stream a labelled table through each method, and score it beside the unadapted model.

    Args:
        model: From `train`, `wrap` or `load`.
        table: Rows in the order in which they came, with the target column. A table that is
            sorted by its class is played shuffled, with a warning.
        methods: Names, or dicts of `name` and settings. By default, all that can adapt this model.
        batch_size: The rows that a method meets at a time.
        label_delay: Give the methods each label once this many further rows have been predicted.
        label_share: Give them this share of the labels. By default no method sees a label.
        **options: Those of `adapt`, such as `objective`, `coverage`, `repair` and `rename`.
            A baseline predicts the likeliest class unless its own dict has an `objective`.

    Returns:
        A row of scores for each method. One that diverges has none, and a warning says so.
        `attrs["validation"]` holds the model's scores on the source's validation rows.
    """
    given = {"batch_size": batch_size, "label_delay": label_delay, "label_share": label_share}
    given |= {key: options.pop(key) for key in RunOptions.model_fields if key in options}
    shared = RunOptions.parse(given, "evaluate")
    adapters = _adapters(model, methods, shared, options)
    evaluator = _evaluator(adapters["source"][0], table)
    scores: dict[str, dict[str, float]] = {}
    for name, (adapter, own) in adapters.items():
        scheduled = replace(evaluator, schedule=own.schedule(adapter.seed))
        try:
            outputs = play(adapter, scheduled.batches(own.batch_size))
        except DivergedError as error:
            if name == "source":
                raise
            log.warning("%s has no scores. %s", name, error)
            scores[name] = {"rows": 0}
        else:
            objective = own.objective or shared.objective
            scores[name] = evaluator.scores(Output.join(outputs), objective, own.coverage)
    result = pd.DataFrame.from_dict(scores, orient="index").rename_axis("method")
    result.attrs["validation"] = model.validation_scores
    return result


def _adapters(
    model: Model, methods: Iterable[Choice] | None, shared: RunOptions, arguments: dict[str, Any]
) -> dict[str, tuple[Adapter, RunOptions]]:
    """An adapter for `source` and for each method, with its options, by the name of its row."""
    if isinstance(methods, str | Mapping):
        methods = [methods]
    adapters = {}
    for choice in ["source", *(default_methods(model) if methods is None else methods)]:
        entry = as_entry(choice)
        method, _ = split_entry(entry)
        METHODS.create(method)  # names any mistake in the entry
        own = shared.for_entry(entry)
        if choice == "source":
            own.repair = False
        try:
            adapter = Adapter(model, method, **own.adapter_arguments(), **arguments)
        except UnsupportedError:
            if methods is not None or choice == "source":
                raise
        else:
            adapters[_name(entry)] = adapter, own
    return adapters


def _evaluator(adapter: Adapter, table: Any) -> Evaluator:
    """The table as a stream, read as the adapter would read it."""
    model = adapter.model
    frame = model.schema.table(table).reset_index(drop=True)
    header = find_header(frame, model.target.name, "target column")
    known = with_labels(frame, header)[header]
    encoded = model.target.encode(known)
    usable = ~np.isnan(encoded)  # a number can be a code for a missing value
    known, encoded = known[usable], encoded[usable]
    if model.classes and (encoded == len(model.classes)).all():
        raise TabtideError(f"{header!r} holds none of the classes {listing(model.classes)}.")
    has_label = frame.index.isin(known.index)
    labels = np.zeros(len(frame), dtype=encoded.dtype)
    labels[has_label] = encoded

    rows, _ = adapter.encode(frame.drop(columns=header))
    evaluator = Evaluator(model.target, rows, labels, has_label=has_label)
    if model.classes and _grouped_by_class(encoded):
        log.warning(
            "The rows are sorted by %r, so they cannot be in the order in which they came, and "
            "their order would give the labels away. They are played shuffled.",
            header,
        )
        return evaluator.in_order("shuffled", np.zeros(len(evaluator)), adapter.seed)
    return evaluator


def _grouped_by_class(labels: np.ndarray) -> bool:
    """Whether there are several classes, and the rows of each are all consecutive."""
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    return bool(changes > 0 and changes + 1 == len(np.unique(labels)))


def _name(entry: dict[str, Any]) -> str:
    if "label" in entry:
        return str(entry["label"])
    settings = {key: value for key, value in entry.items() if key != "name"}
    return display_name(entry["name"], METHODS[entry["name"]], settings)

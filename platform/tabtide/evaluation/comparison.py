"""Once labels arrive: how each method would have done on a table."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from tabtide.adapter import Adapter
from tabtide.arguments import checked
from tabtide.data.headers import find_header
from tabtide.data.source import with_labels
from tabtide.errors import TabtideError, UnsupportedError, listing
from tabtide.evaluation import metrics
from tabtide.methods import METHODS
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.registry import Choice, Count


def evaluate(
    model: Model,
    table: Any,
    methods: Iterable[Choice] | None = None,
    *,
    batch_size: int = 512,
    **options: Any,
) -> pd.DataFrame:
    """Stream a labelled table through each method, and score it beside the unadapted model.

    Args:
        model: From `train`, `wrap` or `load`.
        table: Rows in the order in which they came, with the target. No method sees that column.
        methods: Names, or dicts of `name` and settings. By default, all that can adapt this model.
        batch_size: Rows that a method meets at a time.
        **options: `objective`, `imputer`, `rename`, `absent` or `seed`, as `adapt` takes them.
    """
    batch_size, adapters = checked("batch_size", batch_size, Count), {}
    listed = [methods] if isinstance(methods, str | Mapping) else methods
    for method in ["source", *(METHODS if listed is None else listed)]:
        try:
            adapters[_label(method)] = Adapter(model, method, **options)
        except UnsupportedError:
            if methods is not None or method == "source":
                raise

    frame = model.schema.table(table).reset_index(drop=True)
    header = find_header(frame, model.target.name, "target column")
    known = with_labels(frame, header)[header]
    labels = model.target.encode(known)
    if model.classes and (labels == len(model.classes)).all():
        raise TabtideError(f"{header!r} holds none of the classes {listing(model.classes)}.")
    intake = adapters["source"].intake
    frame = intake.table(frame.drop(columns=header))
    intake.review(frame, rows := model.encode(frame))

    scores = {}
    for name, adapter in adapters.items():
        whole = Output.join([adapter.advance(batch) for batch in rows.batches(batch_size)])
        output = Output(whole.scores[known.index], whole.predictions[known.index])
        scores[name] = {"rows": len(labels), **metrics.score(model.target, labels, output)}
    return pd.DataFrame.from_dict(scores, orient="index").rename_axis("method")


def _label(method: Choice) -> str:
    if isinstance(method, str):
        return method
    return " ".join(str(v) if key == "name" else f"{key}={v}" for key, v in method.items())

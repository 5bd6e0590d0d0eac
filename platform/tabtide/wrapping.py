"""From a model that was fitted elsewhere to one that is ready for adaptation."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabtide.arguments import checked, names
from tabtide.checks import absence_cost, reference, renames
from tabtide.data.files.reading import as_frame
from tabtide.data.source import Labelled, Source, with_labels
from tabtide.data.target import Problem, Target
from tabtide.errors import TabtideError
from tabtide.evaluation import metrics
from tabtide.models.devices import place
from tabtide.models.model import VALIDATION_SCORES, Model
from tabtide.models.wrapped import decision_rule, libraries, self_checks
from tabtide.models.wrapped.backbone import Wrapped
from tabtide.models.wrapped.containers import Container
from tabtide.models.wrapped.estimator import Estimator
from tabtide.models.wrapped.probing import SAMPLE_ROWS, Prober, describe_inputs
from tabtide.models.wrapped.schema import without_rows
from tabtide.models.wrapped.scores import ScoreColumns, Scores, describe_table, names_scores
from tabtide.models.wrapped.target import read_target
from tabtide.registry import Seed
from tabtide.training import default_summaries, prepare


def wrap(
    estimator: Any,
    validation: Any = None,
    prior: Any = None,
    *,
    columns: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    task: Problem | None = None,
    prepare: Collection[str] = (),
    seed: int = 0,
    check: bool = True,
    device: str | None = None,
) -> Model:
    """Make a model of a fitted estimator, a function, a torch module or a column of scores.

    Args:
        estimator: It gets its own raw columns, and is never changed. A torch module gets them as
            a matrix of numbers. For a model that runs elsewhere, name the column that holds its
            scores, or give a list or a dict with one column for each class.
        validation: `(X, y)`, labelled source rows that it was not fitted on; or `X` alone. They
            give the columns' types and fills, and are not kept.
        prior: Each class's share of the source, by name or in order. Needed if there is no `y`.
        columns: The columns that it reads, in its order, if neither it nor `X` tells.
        classes: Names for its outputs, in their order. By default its own, else those of `y`.
        task: "classification" or "regression", if it is not to be inferred.
        prepare: Methods with a costly step on labelled rows that the model is to support.
        seed: Fixes whatever those steps draw at random.
        check: Whether to refuse answers that are constant, paired with the wrong classes, changed
            by wrapping, or as good as on the model's training rows.
        device: Where a torch module runs, such as "cuda". By default it stays where it is.
    """
    seed = checked("seed", seed, Seed)
    _check_fitted(estimator)
    table, frame, labels = _unpack(validation)
    if classes is None and isinstance(estimator, dict) and len(estimator) > 1:
        classes = list(estimator)
    target = read_target(estimator, labels, prior, classes, task)
    if names_scores(estimator):
        model = _wrap_scores(estimator, target, frame, labels, columns)
    else:
        model = _wrap_estimator(estimator, target, table, frame, columns, check)
    place(model.backbone, device)
    if frame is None:
        return model

    held_out = _encode(model, frame, labels)
    if check:
        _check_answers(model, estimator, held_out, is_labelled=labels is not None)
    keys = default_summaries(names(prepare), model)
    if labels is None:
        without_labels = (renames.KEY, reference.KEY)
        keys = [key for key in keys if key.startswith("imputer/") or key in without_labels]
        _match_prior(model, estimator, held_out)
    _summarise(model, held_out, keys, seed)
    if labels is not None:
        output = model.output(held_out.rows)
        model.summaries[VALIDATION_SCORES] = metrics.score(target, held_out.labels, output)
    return model


def _check_fitted(estimator: Any) -> None:
    if not libraries.is_instance(estimator, "sklearn.base", "BaseEstimator"):
        return
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    # A user's own class need not follow scikit-learn's convention for fitted attributes.
    if type(estimator).__module__.startswith(("sklearn", "lightgbm", "xgboost")):
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise TabtideError(f"This {type(estimator).__name__} is not fitted yet.") from None


def _unpack(validation: Any) -> tuple[Any, pd.DataFrame | None, pd.Series | None]:
    """Split `validation` into the user's table, that table as a DataFrame, and the labels.

    The labels leave out the empty ones, and their index gives the positions of their rows.
    """
    if validation is None:
        return None, None, None
    if not isinstance(validation, tuple | list):
        return validation, as_frame(validation), None
    if len(validation) != 2:
        raise TabtideError("validation= takes a pair (X, y), or a table X alone.")
    table, given = validation
    # A text pipeline is fitted on a Series, which elsewhere stands for a single row.
    frame = table.to_frame() if isinstance(table, pd.Series) else as_frame(table)
    values = np.asarray(given)
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise TabtideError(f"X has {len(frame):,} rows, and y has the shape {values.shape}.")
    name = str(getattr(given, "name", None) or "target")
    labels = with_labels(pd.DataFrame({name: values.ravel()}).infer_objects(), name)[name]
    return table, frame, labels


def _wrap_scores(
    scores: Scores,
    target: Target,
    frame: pd.DataFrame | None,
    labels: pd.Series | None,
    columns: Sequence[Any] | None,
) -> Model:
    schema, score_names = describe_table(scores, frame, columns)
    backbone = ScoreColumns()
    backbone.set_columns(scores, schema, target, score_names)
    model = Model(schema, target, backbone)
    if frame is not None and labels is not None:
        backbone.fit_scale(*_encode(model, frame, labels))
    return model


def _wrap_estimator(
    estimator: Any,
    target: Target,
    table: Any,
    frame: pd.DataFrame | None,
    columns: Sequence[Any] | None,
    check: bool,
) -> Model:
    backbone: Wrapped = Estimator()
    if libraries.is_torch_module(estimator):
        from tabtide.models.wrapped.module import Module

        backbone = Module()
    backbone.target = target
    backbone.hold(estimator)
    if len(target.classes) == 2:
        backbone.threshold = decision_rule.stated_threshold(estimator)
    if frame is None:
        backbone.set_inputs(*without_rows(estimator, columns))
        if target.classes:
            backbone.logit_offset = decision_rule.offset_from_weights(estimator, target)
        return Model(backbone.schema, target, backbone)

    if frame.empty:
        raise TabtideError("The validation table has no rows.")
    schema, inputs, prober = describe_inputs(estimator, backbone.answer, table, frame, columns)
    backbone.set_inputs(schema, inputs)
    model = Model(schema, target, backbone)
    if isinstance(backbone, Estimator):
        backbone.threshold = _own_threshold(backbone, prober)
        if check:
            _check_agreement(model, backbone, table, prober)
    return model


def _own_threshold(backbone: Estimator, prober: Prober) -> float | None:
    """The threshold by which a binary classifier's own `predict` decides, if it has one."""
    classes = getattr(backbone.estimator, "classes_", [])
    if len(backbone.target.classes) != 2 or len(classes) != 2:
        return None
    try:
        predicted = backbone.estimator.predict(backbone.table(prober.sample, prober.container))
    except Exception:  # It need not have a `predict` that works.
        return None
    positive = np.asarray(predicted).ravel() == classes[1]
    return decision_rule.observed_threshold(prober.outputs, positive, backbone.threshold)


def _check_agreement(model: Model, backbone: Estimator, table: Any, prober: Prober) -> None:
    """Compare with the estimator's answers on the user's own table, where it takes that."""
    sample = prober.sample
    schema_names = [column.name for column in backbone.model_inputs.columns]
    own_outputs = prober.outputs
    is_converted = prober.container.kind in ("polars", "arrow", "sparse")
    if is_converted and Container.like(table).kind == prober.container.kind:
        has_same_columns = list(getattr(table, "columns", schema_names)) == schema_names
        if has_same_columns and len(sample) == min(table.shape[0], SAMPLE_ROWS):
            head = table.tocsr() if prober.container.kind == "sparse" else table
            with contextlib.suppress(TabtideError):
                own_outputs = backbone.answer_table(head[:SAMPLE_ROWS], len(sample))
    rows = model.encode(sample.set_axis(schema_names, axis="columns"))
    self_checks.check_agreement(model, rows, own_outputs)


def _encode(model: Model, frame: pd.DataFrame, labels: pd.Series | None) -> Labelled:
    """Encode the validation rows that have a known label. With no labels, all get a zero."""
    rows = model.encode(model.schema.table(frame))
    if labels is None:
        return Labelled(rows, np.zeros(len(rows), dtype=np.int64))
    encoded = model.target.encode(labels)
    known = encoded < (len(model.classes) or np.inf)
    return Labelled(rows[labels.index.to_numpy()[known]], encoded[known])


def _check_answers(model: Model, estimator: Any, held_out: Labelled, is_labelled: bool) -> None:
    sample = held_out.sample(model.backbone.probe_rows)
    self_checks.check_not_constant(model, sample.rows)
    if not is_labelled:
        return
    self_checks.check_class_order(model, sample)
    is_linear = hasattr(libraries.final_estimator(estimator), "coef_")
    if model.backbone.can_rescore and not is_linear:
        self_checks.check_not_training_rows(model, sample)


def _match_prior(model: Model, estimator: Any, held_out: Labelled) -> None:
    """With unlabelled rows, undo whatever weighting or resampling of the classes they show."""
    if model.classes:
        logits = model.backbone.outputs(held_out.sample(SAMPLE_ROWS).rows)
        is_weighted = decision_rule.class_weights(estimator, model.target) is not None
        if is_weighted or decision_rule.contradicts_prior(logits, model.prior):
            model.backbone.logit_offset = decision_rule.offset_from_rows(logits, model.prior)


def _summarise(model: Model, held_out: Labelled, keys: list[str], seed: int) -> None:
    if not model.backbone.can_rescore:
        keys = [key for key in keys if key != absence_cost.KEY]
    prepare(model, Source(model.schema, model.target, held_out, held_out), keys, seed)

"""The calls that `import tabtide` offers."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from tabtide import storage
from tabtide.adapter import Adapter
from tabtide.arguments import checked, names
from tabtide.data.files.reading import as_frame
from tabtide.data.files.reading import read_table as read_table
from tabtide.data.source import Source, with_labels
from tabtide.data.splits import split_validation
from tabtide.data.target import Problem
from tabtide.data.type_inference import Kind
from tabtide.data.windows import shuffled
from tabtide.decisions.objectives import Objective
from tabtide.deployment.deployment import Deployment as Deployment
from tabtide.deployment.deployment import deploy as deploy
from tabtide.deployment.state_folder import latest_adapter
from tabtide.errors import TabtideError
from tabtide.evaluation import metrics
from tabtide.evaluation.comparison import evaluate as evaluate
from tabtide.methods import DEFAULT_METHOD
from tabtide.models import BACKBONES, DEFAULT_BACKBONE
from tabtide.models.devices import choose_device, place
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import VALIDATION_SCORES, Model
from tabtide.registry import Choice, Seed, as_entry
from tabtide.training import TrainingTask, default_summaries
from tabtide.wrapping import wrap as wrap


def train(
    frame: Any,
    target: str,
    backbone: Choice = DEFAULT_BACKBONE,
    seed: int = 0,
    *,
    task: Problem | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    categorical: Collection[str] = (),
    types: Mapping[str, Kind] | None = None,
    missing_codes: Mapping[str, Sequence[float]] | Literal[False] | None = None,
    validation: Any = None,
    prepare: Collection[str] = (),
    workers: int | None = None,
    device: str | None = None,
    **settings: Any,
) -> Model:
    """Train a model on a table.

    Args:
        frame: The source rows, with the target. A network streams a folder of Parquet shards.
        target: The column to predict.
        backbone: A name from `tabtide list`.
        seed: Fixes the validation rows and the training.
        task: "classification" or "regression", if it is not to be inferred.
        drop: Columns to leave out.
        keep: Columns to use although they look like ids or identify people.
        categorical: Columns of numbers that are codes.
        types: The kind of any column: "number", "category" or "date".
        missing_codes: Numbers that stand for an empty cell, by column. They are detected in the
            other columns, unless this is False.
        validation: A table, or a time or group column to split by. By default, random rows.
        prepare: Methods with a costly step at training time that the model is to support.
        workers: Train under Ray Train with this many workers, and not in this process.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if one works and the backbone can
            use it.
        **settings: The backbone's settings.
    """
    seed = checked("seed", seed, Seed)
    resolved = BACKBONES.describe(BACKBONES.create(backbone, **settings))
    if workers is None:  # before the table is read, so that a refusal is quick
        device = choose_device(BACKBONES.create(resolved), device)
    summaries = default_summaries(names(prepare))
    kinds: dict[str, Kind] = dict.fromkeys(names(categorical), "category")
    with _opened(frame, target, resolved, validation, seed) as (table, windows):
        source = Source.fit(
            *split_validation(with_labels(table, target), target, validation, seed),
            target,
            task=task,
            drop=names(drop),
            keep=names(keep),
            types=kinds | dict(types or {}),
            missing_codes=missing_codes,
        )
        training = TrainingTask(replace(source, windows=windows), resolved, seed, summaries)
        if workers is None:
            model = training.run(DistributedContext(device=str(device)))
        else:
            from tabtide.cluster.training import train_on_ray

            model = train_on_ray(training, workers, device)
    rows, labels = source.validation
    model.summaries[VALIDATION_SCORES] = metrics.score(model.target, labels, model.output(rows))
    return model


def adapt(
    model: Model,
    method: Choice = DEFAULT_METHOD,
    objective: Objective | None = None,
    *,
    imputer: Choice = "native",
    rename: Mapping[str, str] | None = None,
    absent: Collection[str] = (),
    coverage: float | None = None,
    check: bool = True,
    repair: bool | None = None,
    confirm: Collection[str] = (),
    forbid: Collection[str] = (),
    fail_on_alert: bool = False,
    seed: int = 0,
    **settings: Any,
) -> Adapter:
    """Start adapting a model to a stream of unlabelled batches.

    Args:
        model: From `train`, `wrap` or `load`. It is never changed.
        method: A name from `tabtide list`.
        objective: What the predicted classes are chosen for. By default `auto` takes macro-F1,
            and the other methods take the likeliest class.
        imputer: How absent columns are filled.
        rename: For each header that has changed, the model's column that it holds.
        absent: Columns to do without, whatever else the batches have.
        coverage: The share of the labels that intervals or sets are to hold, such as 0.9.
        check: Whether to check each batch for broken columns.
        repair: Whether to repair broken columns, or only to report them. By default `auto`
            repairs, and the other methods report.
        confirm: Columns that are repaired under any method, and whose alerts never fail.
        forbid: Columns whose values are taken as real, with no repair and no alert.
        fail_on_alert: Whether a broken column raises an error, before anything is learnt.
        seed: Fixes whatever the method or the imputer draws at random.
        **settings: The method's settings.
    """
    return Adapter(
        model,
        as_entry(method) | settings,
        objective,
        imputer,
        seed,
        rename,
        absent,
        coverage=coverage,
        check=check,
        repair=repair,
        confirm=confirm,
        forbid=forbid,
        fail_on_alert=fail_on_alert,
    )


def load(path: str | PathLike[str], estimator: Any = None, *, device: str | None = None) -> Any:
    """Open a saved model or adapter. A wrapped one needs its `estimator` back.

    `device` is as for `train`. Without it, a wrapped torch module stays where it is.
    """

    def read(kind: str, folder: Path) -> Model | Adapter:
        model = Model.read(folder)
        model.backbone.attach(estimator)
        place(model.backbone, device)
        return Adapter.read(folder, model) if kind == "adapter" else model

    saved = storage.load(Path(path), read)
    return latest_adapter(saved, Path(path)) if isinstance(saved, Adapter) else saved


def _opened(
    frame: Any, target: str, backbone: Choice, validation: Any, seed: int
) -> AbstractContextManager[tuple[Any, Sequence[Any]]]:
    """A table to train on, and the windows that follow it if a network trains on a folder."""
    network: Any = BACKBONES.create(backbone)
    folder = Path(frame).expanduser() if isinstance(frame, str | Path) else None
    if not (folder and folder.is_dir() and network.is_network):
        return nullcontext((as_frame(frame), ()))
    if isinstance(validation, str):
        raise TabtideError("With a folder of shards, give the validation rows as a table.")
    return shuffled(folder, target, seed, network.epochs)

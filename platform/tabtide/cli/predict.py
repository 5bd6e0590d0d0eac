"""The command that predicts a user's table, and adapts to it."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabtide.cli import options
from tabtide.cli.console import say
from tabtide.errors import TabtideError, listing

if TYPE_CHECKING:
    import pandas as pd

    from tabtide.deployment.deployment import Deployment
    from tabtide.deployment.table_predictor import TablePredictor

Method = Annotated[str | None, Option(help="A name from `tabtide list`.", show_default="auto")]
IdColumn = Annotated[
    str | None,
    Option("--id", metavar="COLUMN", help="Names each row, so that labels can be joined to it."),
]
TimeColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="Each row's date, by which the history is divided.")
]
ByColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="Adapt to each of this column's values separately.")
]
Address = Annotated[
    str | None, Option(help="Run on this Ray cluster: its head's HOST:PORT, or `auto`.")
]


def predict(
    model_dir: options.ModelDir,
    table: Annotated[
        str, Argument(help="CSV, TSV, Parquet, xlsx, or a folder of Parquet shards, also on S3.")
    ],
    *,
    out: Annotated[Path, Option(help="The file for the predictions: CSV, TSV, Parquet or xlsx.")],
    method: Method = None,
    objective: options.Objective = None,
    coverage: options.Coverage = None,
    state: Annotated[
        Path | None, Option(help="A folder that carries the adapter and its history.")
    ] = None,
    id_column: IdColumn = None,
    time: TimeColumn = None,
    by: ByColumn = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Copy these columns to the output.")
    ] = None,
    set_aside: Annotated[
        bool, Option("--set-aside", help="Give a row with a bad cell its reason, and go on.")
    ] = False,
    read: options.Read = None,
    imputer: options.Imputer = None,
    rename: options.Rename = None,
    absent: options.Absent = None,
    repair: options.Repair = None,
    confirm: options.Confirm = None,
    forbid: options.Forbid = None,
    fail_on_alert: options.FailOnAlert = False,
    settings: options.Settings = None,
    batch_size: Annotated[
        int | None,
        Option(min=1, help="Rows that the method meets at a time.", show_default="all, or 512"),
    ] = None,
    address: Address = None,
    estimator: options.Estimator = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Predict a table in its own order, and adapt to it on the way."""
    from tabtide import storage
    from tabtide.data.files.reading import read_pieces
    from tabtide.data.files.writing import write_pieces
    from tabtide.deployment.deployment import Deployment
    from tabtide.deployment.streams import Streams
    from tabtide.deployment.table_predictor import piece_rows

    _check_output(out, Path(table), force)
    model = options.open_model(model_dir, estimator, "cpu" if address else device)
    asked = asked_settings(
        method,
        settings,
        imputer,
        objective=objective,
        coverage=coverage,
        id=id_column,
        time=time,
        by=by,
        repair=repair,
        **column_settings(model.schema.names, rename, absent, confirm, forbid),
        fail_on_alert=fail_on_alert,
    )
    dialect = options.dialect(read).model_dump()

    def pieces() -> Iterator["pd.DataFrame"]:
        verbatim = [*deployment.verbatim_columns, *(keep or ()), *options.names(keep)]
        for piece in read_pieces(path, piece_rows(batch_size), text=verbatim, **dialect):
            yield model.schema.table(piece)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="tabtide-")))
        path = _download(table, scratch / "table") if "://" in table else Path(table)
        make_streams: Any = Streams
        if address:
            from tabtide.cluster.connection import connect
            from tabtide.cluster.scoring import actor_streams

            make_streams = actor_streams(model, device)
            stack.enter_context(connect(address))
        deployment = Deployment(model, state or scratch / "state", asked, make_streams)
        stack.callback(deployment.close)
        # The predictions are written before the state is committed, and get their name after it.
        # If either fails or is killed, the same command can therefore be given again.
        with (
            storage.atomic(out, overwrite=force) as draft,
            deployment.predicting(pieces, path.name, batch_size, set_aside) as predictor,
        ):
            try:
                write_pieces((_predict(predictor, piece, keep) for piece in pieces()), draft)
            except OSError as error:
                if error.filename == str(draft):
                    error.filename = str(out)
                raise
            _check_output(out, path, force)
        _tell(deployment, predictor, out)


def asked_settings(
    method: str | None, settings: list[str] | None, imputer: str | None, **others: Any
) -> dict[str, Any]:
    """The settings of a deployment that the options give. The state remembers the rest."""
    from tabtide.methods import DEFAULT_METHOD

    asked = {name: value for name, value in others.items() if value is not None}
    if method or settings:
        asked["method"] = {"name": method or DEFAULT_METHOD, **options.settings(settings)}
    if imputer:
        asked["imputer"] = options.value(imputer)
    return asked


def column_settings(
    names: list[str],
    rename: list[str] | None,
    absent: list[str] | None,
    confirm: list[str] | None,
    forbid: list[str] | None,
) -> dict[str, Any]:
    """What the options say of the model's columns, whose `names` may hold commas."""
    lists = {"absent": absent, "confirm": confirm, "forbid": forbid}
    given = {option: options.names(texts, names) for option, texts in lists.items() if texts}
    return {"rename": options.pairs(rename) if rename else None, **given}


def _download(uri: str, folder: Path) -> Path:
    """Copy a file or a folder from S3 into a local folder, and return its path there."""
    from pyarrow import fs

    from tabtide.experiments.remote_folder import RemoteFolder

    remote = RemoteFolder(uri, folder)
    source, path = str(remote.root), folder / remote.root.name
    found = remote.bucket.get_file_info(source)
    if found.type == fs.FileType.NotFound:
        raise TabtideError(f"{uri} does not exist.")
    files = (
        [found]
        if found.is_file
        else remote.bucket.get_file_info(fs.FileSelector(source, recursive=True))
    )
    for file in files:
        name = PurePosixPath(file.path).relative_to(source)
        if file.is_file and ".." not in name.parts:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(file.path, str(path / name), source_filesystem=remote.bucket)
    return path


def _check_output(out: Path, table: Path, force: bool) -> None:
    from tabtide.data.files.writing import table_suffix

    table_suffix(out)
    if out.exists() and table.exists() and out.samefile(table):
        raise TabtideError(f"--out would replace the input {table}. Choose another name.")
    if table.is_dir() and out.resolve().is_relative_to(table.resolve()):
        raise TabtideError(f"--out would become a shard of {table}. Choose another folder.")
    if out.exists() and not force:
        raise options.refuse_overwrite(out)


def _predict(
    predictor: "TablePredictor", frame: "pd.DataFrame", keep: list[str] | None
) -> "pd.DataFrame":
    """A piece of the output: the id, the kept columns, the predictions, and any reasons."""
    import pandas as pd

    from tabtide.data.headers import find_header

    headers = [
        find_header(frame, name, "column to keep") for name in options.names(keep, frame.columns)
    ]
    predictions = predictor.predict(frame)
    id_name = predictor.streams.settings["id"]
    if id_name is not None and find_header(frame, id_name) not in headers:
        headers.insert(0, find_header(frame, id_name))
    bad_rows = predictions.attrs.pop("set_aside")
    if predictor.set_aside:
        reasons: list[str | None] = [None] * len(frame)
        for row in bad_rows:
            reasons[row["position"]] = f"Column {row['column']!r}: {row['reason']}"
        predictions["set_aside"] = pd.array(reasons, dtype="string")
    kept = frame[list(dict.fromkeys(headers))]
    if clash := kept.columns.intersection(predictions.columns).tolist():
        raise TabtideError(f"--keep cannot copy {listing(clash)}: the output has that column.")
    return kept.join(predictions)


def _tell(deployment: "Deployment", predictor: "TablePredictor", out: Path) -> None:
    from tabtide.checks.alerts import describe_alert
    from tabtide.checks.drift import describe_moved

    counts = predictor.counts
    say(f"Wrote {counts.predicted:,} predictions to {out}")
    if counts.set_aside:
        say(
            f"Set aside {counts.set_aside:,} of the rows, and the column set_aside says why. "
            f"The first has in column {counts.first_reasons[0]}"
        )
    if counts.repeated and not counts.new:
        say("This table was seen before, so the state is unchanged.")
    elif counts.repeated:
        say(f"{counts.repeated:,} rows were seen before, and got the same predictions again.")
    for alert in predictor.alerts:
        say(f"Alert: {describe_alert(alert)}")
    insights = deployment.insights()
    if mix := insights.get("class_mix"):
        shares = ", ".join(f"{name}: {share:.1%}" for name, share in mix.items())
        say(f"Estimated class mix: {shares}")
    if insights.get("moved"):
        say(f"Columns that moved most: {describe_moved(insights['moved'])}")

"""The command that scores the methods once labels have arrived."""

from typing import Annotated, Any

from typer import Option

from tabtide.cli import options
from tabtide.cli.console import say, show


def evaluate(
    model_dir: options.ModelDir,
    table: options.Table,
    *,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="METHODS",
            help="Names, or '{name: auto, mask: false}'.",
            show_default="all that apply",
        ),
    ] = None,
    objective: options.Objective = None,
    read: options.Read = None,
    imputer: options.Imputer = None,
    rename: options.Rename = None,
    absent: options.Absent = None,
    batch_size: options.BatchSize = 512,
    label_delay: Annotated[
        int | None,
        Option(min=0, metavar="ROWS", help="Give the methods each label this many rows late."),
    ] = None,
    label_share: Annotated[
        float | None, Option(help="Give the methods this share of the labels, late.")
    ] = None,
    repair: options.Repair = None,
    coverage: options.Coverage = None,
    estimator: options.Estimator = None,
    device: options.Device = None,
) -> None:
    """Compare the methods with no adaptation, on labelled rows. By default, none sees a label."""
    import tabtide
    from tabtide.report.tables import METRIC_NAMES, cell_table, describe_scores, mean_cells

    model = options.open_model(model_dir, estimator, device)
    mappings = [each for each in method or () if each.startswith("{")]
    given: dict[str, Any] = {
        "objective": objective,
        "imputer": options.value(imputer) if imputer else None,
        "rename": options.pairs(rename),
        "absent": options.names(absent, model.schema.names),
        "repair": repair,
        "coverage": coverage,
        "label_delay": label_delay,
        "label_share": label_share,
    }
    scores = tabtide.evaluate(
        model,
        options.open_table(table, read, model.schema.worded),
        [options.value(each) for each in options.names(method, mappings)] or None,
        batch_size=batch_size,
        **{key: value for key, value in given.items() if value is not None},
    )
    runs = scores.reset_index().assign(seed=0)
    cells = {}
    for metric, name in METRIC_NAMES.items():
        if metric in runs:
            cells[name] = mean_cells(runs, "method", metric)
    result = cell_table(f"{table.name}: {scores['rows'].iloc[0]:,} labelled rows", "method", cells)
    show(result.title, result.header, result.rows)
    say("`source` is the model without adaptation.")
    if model.validation_scores:
        say(f"On its own validation rows, it had {describe_scores(model.validation_scores)}.")

"""The command that scores the methods once labels have arrived."""

from typing import Annotated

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
) -> None:
    """Once labels arrive, compare the methods with no adaptation. No method sees a label."""
    import tabtide
    from tabtide.report.tables import METRIC_NAMES, cell_table, mean_cells

    model = options.open_model(model_dir)
    mappings = [each for each in method or () if each.startswith("{")]
    given = {
        "objective": objective,
        "imputer": imputer and options.value(imputer),
        "rename": options.pairs(rename),
        "absent": options.names(absent, model.schema.names),
    }
    scores = tabtide.evaluate(
        model,
        options.open_table(table, read, model.schema.worded),
        [options.value(each) for each in options.names(method, mappings)] or None,
        batch_size=batch_size,
        **{key: value for key, value in given.items() if value},
    )
    runs = scores.reset_index().assign(seed=0)
    cells = {name: mean_cells(runs, "method", m) for m, name in METRIC_NAMES.items() if m in runs}
    result = cell_table(f"{table.name}: {scores['rows'].iloc[0]:,} labelled rows", "method", cells)
    show(result.title, result.header, result.rows)
    say("`source` is the model without adaptation.")

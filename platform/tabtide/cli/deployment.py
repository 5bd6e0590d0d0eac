"""The commands that work on a state folder: `learn`, `history` and `undo`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tabtide.cli import options
from tabtide.cli.console import say, show

State = Annotated[Path, Argument(help="The folder that `tabtide predict --state` wrote.")]


def learn(
    state: State,
    labels: Annotated[
        Path, Argument(help="A table with the id and the target column, or else with whole rows.")
    ],
    *,
    read: options.Read = None,
    estimator: options.Estimator = None,
    device: options.Device = None,
) -> None:
    """Learn from the labels of earlier rows, and score what was predicted for them."""
    from tabtide.data.files.reading import read_pieces
    from tabtide.deployment.deployment import Deployment
    from tabtide.deployment.state_folder import open_model
    from tabtide.deployment.table_predictor import PIECE_ROWS

    model = open_model(state, options.open_estimator(estimator), device)
    deployment = Deployment(model, state)
    dialect = options.dialect(read).model_dump()
    verbatim = deployment.verbatim_columns
    if any(isinstance(name, str) for name in model.classes):
        verbatim.append(model.target.name)
    counts = deployment.learn_pieces(
        lambda: read_pieces(labels, PIECE_ROWS, text=verbatim, **dialect), labels.name
    )
    say(
        f"Took {counts.new:,} new labels and {counts.corrected:,} corrections. "
        f"{counts.repeated:,} had been given before."
    )
    if counts.learnt and deployment.columns["id"] is None:
        say("The history cannot score them, since the rows were predicted without --id.")


def history(
    state: State,
    *,
    period: Annotated[
        str | None, Option(help="batch, day, week or month.", show_default="by the dates' span")
    ] = None,
    key: Annotated[str | None, Option(help="Count only this value of the --by column.")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print every column, as a list of JSON records.")
    ] = False,
) -> None:
    """Show volume, scores, alerts and drift for each period."""
    from tabtide.deployment.history import read_history
    from tabtide.deployment.report_text import conclusions, period_table

    chosen: Any = period
    found = read_history(state, chosen, key)
    if as_json:
        print(found.table.to_json(orient="records", indent=1, double_precision=15))
        return
    if found.table.empty:
        say(f"{state} has no history yet.")
        return
    table = period_table(found)
    show(table.title, table.header, table.rows)
    say("")
    for conclusion in conclusions(found):
        say(f"{conclusion.question} {conclusion.answer} {conclusion.detail}")


def undo(
    state: State,
    *,
    count: Annotated[int, Option(min=1, help="How many files to take back.")] = 1,
) -> None:
    """Take back the latest file of rows or of labels."""
    from tabtide.deployment.state_folder import StateFolder

    for description in StateFolder(state, None, {}).undo(count):
        say(f"Took back {description}.")

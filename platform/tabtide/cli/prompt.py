"""The command that takes LLM-IMPUTE's prompt out to any language model, and its reply back in."""

from pathlib import Path
from typing import Annotated

import typer

from tabtide.cli.console import say, show
from tabtide.errors import TabtideError


def prompt(
    description: Annotated[str, typer.Argument(help="A description file, or a shipped table.")],
    reply: Annotated[Path | None, typer.Option(help="Check this reply to the prompt.")] = None,
    model: Annotated[
        Path | None, typer.Option(help="Compare the reply with this saved model's source ranges.")
    ] = None,
) -> None:
    """Print LLM-IMPUTE's prompt for a table, or check a reply to it. Nothing is sent."""
    from tabtide.impute.llm.description import Description, locate
    from tabtide.impute.llm.prompt import first_prompt, retry_prompt
    from tabtide.impute.llm.reply import ReplyError, parse

    described = Description.read(locate(description))
    if reply is None:
        if model:
            raise TabtideError("--model needs a --reply to compare with it.")
        typer.echo(first_prompt(described), nl=False)
        return
    try:
        answers = parse(reply.read_text("utf-8", errors="replace"), described)
    except ReplyError as error:
        typer.echo(retry_prompt(error.problems), nl=False)
        raise TabtideError(f"{reply} is refused. Send the printed text to ask again.") from None
    rows = [(name, answer["value"], answer["range"]) for name, answer in answers.items()]
    show("The reply passes", ["column", "value", "range"], rows)
    if model:
        _compare(model, answers)


def _compare(folder: Path, answers: dict[str, dict[str, object]]) -> None:
    import tabtide

    saved = tabtide.load(folder)
    choice = {"name": "llm", "answers": answers, "outside": "use"}
    found = getattr(saved, "model", saved).imputer(choice).insights()
    rows = [
        (name, f"{overlap:.0%}", "outside" if name in found["outside"] else "inside")
        for name, overlap in found["overlap"].items()
    ]
    show("Against the source", ["column", "range overlap", "value"], rows)
    say(f"{len(found['outside'])} of {len(rows)} values are outside the source's range.")

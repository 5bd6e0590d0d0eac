"""From a reply to a range and a value for each column, checked against the description alone."""

import json
import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AllowInfNan, BaseModel, Strict, TypeAdapter

from tabtide.data.columns import fold
from tabtide.data.type_inference import Kind
from tabtide.errors import TabtideError
from tabtide.impute.llm.description import ColumnDescription, Description
from tabtide.impute.llm.prompt import quote

_NUMBER = TypeAdapter(Annotated[float, Strict(), AllowInfNan(False)])


class Answer(BaseModel):
    """What a language model says of one column. Dates are ISO text."""

    type: Kind
    range: list[float | str]
    value: float | str


class ReplyError(TabtideError):
    """A reply that cannot be used, with one problem for each column at fault."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "The language model's reply is refused. " + " ".join(self.problems)


def parse(reply: str, description: Description) -> dict[str, dict[str, Any]]:
    """An `Answer` for every column, as plain values."""
    objects = _objects(_without_reasoning(reply))
    objects = [found for found in objects if found.keys() & description.columns.keys()]
    if not objects:
        raise ReplyError(["It has no JSON object with an entry for each column."])
    answers, problems = {}, []
    for name, column in description.columns.items():
        try:
            answers[name] = _answer(objects[-1].get(name), column).model_dump()
        except TabtideError as problem:
            problems.append(f"Column {quote(name)}: {problem}")
    if problems:
        raise ReplyError(problems)
    return answers


def _without_reasoning(reply: str) -> str:
    """Remove a reasoning model's `<think>` block, which may hold drafts of the answer.

    A chat template may have opened the block, and a reply that was cut off never closes it.
    """
    after_reasoning = re.split(r"</think(?:ing)?>", reply)[-1]
    return re.split(r"<think(?:ing)?>", after_reasoning)[0]


def _objects(text: str) -> list[dict[str, Any]]:
    """The JSON objects that stand between the sentences of a text."""
    decoder = json.JSONDecoder()
    found = []
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            found.append(value)
    return found


def _answer(entry: Any, column: ColumnDescription) -> Answer:
    match entry:
        case {"range": list(given), "value": value}:
            value = _cell(value, column)
            span = [_cell(cell, column) for cell in given]
        case _:
            raise TabtideError('it needs an entry with a "range" list and a "value".')
    if column.type != "category":
        if len(span) != 2:
            raise TabtideError("its range must be [low, high].")
        if not span[0] <= value <= span[1]:
            raise TabtideError(f"{quote(value)} is not within its own range, {quote(span)}.")
    return Answer(type=column.type, range=span, value=value)


def _cell(cell: Any, column: ColumnDescription) -> Any:
    """A number, an ISO date, or a category as the description spells it."""
    try:
        if column.type == "number":
            return _NUMBER.validate_python(cell)
        if column.type == "date":
            return datetime.fromisoformat(cell).replace(tzinfo=None).isoformat()
    except (ValueError, TypeError):
        raise TabtideError(f"{quote(cell)} is not a {column.type}.") from None
    if not isinstance(cell, str | int | float):
        raise TabtideError(f"{quote(cell)} is not a category.")
    if not column.categories or cell in column.categories:
        return str(cell)
    for category in column.categories:
        if fold(category) == fold(cell):
            return category
    raise TabtideError(f"{quote(cell)} is not one of {quote(column.categories)}.")

"""Format 1 of the description of a wrapped model's columns."""

from pathlib import Path
from typing import Any

import pandas as pd

from tabtide.storage.files import read_json

_CONTENT_OF_KIND = {"f": "floating", "i": "integer", "u": "integer", "b": "boolean"}


def inputs_from_format_1(folder: Path, schema: dict[str, Any]) -> dict[str, Any]:
    """Read `feed.json` as the fields of `ModelInputs`.

    It held dtypes by name alone, and one flag for whether all the numbers may be empty.
    """
    old = read_json(folder / "feed.json")
    described = {column["name"]: column for column in schema["columns"]}
    columns = []
    for slot in old["slots"]:
        column = {
            "name": slot["name"],
            "label": slot["label"],
            "distinct": slot["distinct"],
            "empty": "as written",
            "takes_empty": old["takes_empties"] or described[slot["name"]].get("has_empties", True),
        }
        if slot["dtype"] == "category":
            column["type"] = _categorical_type(slot)
        elif slot["dtype"] is not None:
            column["type"] = _plain_type(slot["dtype"])
            column["codes"] = slot["values"]
            column["decimals"] = 0 if column["type"]["content"] == "integer" else None
        columns.append(column)
    return {"columns": columns, "container": {"kind": "pandas" if old["named"] else "matrix"}}


def _plain_type(name: str) -> dict[str, Any]:
    kind = pd.api.types.pandas_dtype(name).kind
    return {"name": name, "content": _CONTENT_OF_KIND.get(kind, "mixed")}


def _categorical_type(slot: dict[str, Any]) -> dict[str, Any]:
    category_type = _plain_type(str(pd.Index(slot["values"]).dtype))
    return {
        "name": "category",
        "content": category_type["content"],
        "categories": slot["values"],
        "category_type": category_type,
        "ordered": slot["ordered"],
    }

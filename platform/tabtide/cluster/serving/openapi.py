"""JSON schemas for the server's requests and responses, made from the model's own schema."""

from typing import Any

from tabtide.data.columns import Category, Column, Date
from tabtide.deployment.settings import Settings
from tabtide.models.model import Model

JsonSchema = dict[str, Any]

MAX_EXAMPLES = 20
_IDENTIFIER = {"type": ["string", "integer"]}
_ROLES = {
    "id": {**_IDENTIFIER, "description": "Names the row. Labels are joined by it."},
    "time": {"type": ["string", "null"], "description": "The row's date, as 2025-12-31."},
    "by": {**_IDENTIFIER, "description": "The key of the row's stream."},
}


def row_schema(model: Model, settings: Settings) -> JsonSchema:
    """A record to predict. A feature that is left out is taken for an absent column."""
    properties = {column.name: _column_schema(column) for column in model.schema.columns}
    roles = {settings[role]: _ROLES[role] for role in _ROLES if settings[role] is not None}
    return {"type": "object", "properties": roles | properties, "required": list(roles)}


def label_schema(model: Model, settings: Settings) -> JsonSchema:
    """A record with a label: the id and the target, or without ids the whole row."""
    if settings["id"] is None:
        properties = {column.name: _column_schema(column) for column in model.schema.columns}
    else:
        properties = {settings["id"]: _ROLES["id"]}
    properties[model.target.name] = _target_schema(model)
    required = [name for name in (settings["id"], model.target.name) if name is not None]
    return {"type": "object", "properties": properties, "required": required}


def prediction_schema(model: Model, settings: Settings) -> JsonSchema:
    """The record that answers a row."""
    properties = {"prediction": _target_schema(model)}
    for name in model.classes:
        properties[f"p_{name}"] = {"type": "number", "minimum": 0, "maximum": 1}
    if settings.get("coverage") and model.classes:
        properties |= {f"in_{name}": {"type": "boolean"} for name in model.classes}
    elif settings.get("coverage"):
        properties |= {end: {"type": ["number", "null"]} for end in ("lower", "upper")}
    required = list(properties)
    properties["absent"] = {
        "type": "array",
        "items": {"type": "string"},
        "description": "The model's columns that the request lacked, if any.",
    }
    properties["alerts"] = {
        "type": "array",
        "items": {"type": "object"},
        "description": "The broken columns of the row's batch, if any.",
    }
    return {"type": "object", "properties": properties, "required": required}


def json_content(record: JsonSchema) -> dict[str, Any]:
    """OpenAPI's description of a body that is a list of such records, or a single one."""
    schema = {"oneOf": [{"type": "array", "items": record}, record]}
    return {"content": {"application/json": {"schema": schema}}}


def _column_schema(column: Column) -> JsonSchema:
    if isinstance(column, Category):
        return _levels_schema(column.levels)
    if isinstance(column, Date):
        return {"type": ["string", "null"], "examples": ["2025-12-31"]}
    return {"type": ["number", "null"], "examples": [float(f"{column.mean:.3g}")]}


def _target_schema(model: Model) -> JsonSchema:
    return _levels_schema(model.classes) if model.classes else {"type": "number"}


def _levels_schema(levels: list[Any]) -> JsonSchema:
    """Levels are examples and no `enum`, since new ones are allowed."""
    names = {bool: "boolean", int: "number", float: "number", str: "string"}
    known = [level for level in levels if level is not None]
    types = sorted({names[type(level)] for level in known}) or ["string"]
    return {"type": [*types, "null"], "examples": known[:MAX_EXAMPLES]}

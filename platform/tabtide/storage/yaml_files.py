"""Reading and writing YAML."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from tabtide.errors import TabtideError
from tabtide.storage.files import atomic

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 30_000
MAX_DEPTH = 50


def write_yaml(path: Path, value: Any) -> None:
    """Write a YAML file atomically, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    with atomic(path) as draft:
        yaml.dump(value, draft)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Read YAML 1.2, in which `no` is text, `1e-4` is a number, and no key comes twice."""
    if len(text) > MAX_CHARACTERS:
        raise TabtideError(f"{origin} is too long: the limit is {MAX_CHARACTERS:,} characters.")
    try:
        _check_size(text, origin)
        return YAML(typ="safe", pure=True).load(text)
    except TabtideError:
        raise
    except (YAMLError, ValueError, TypeError) as error:  # such as a date that does not exist
        raise TabtideError(f"{origin} is not valid YAML: {str(error)[:1000]}") from None


def _check_size(text: str | bytes, origin: object) -> None:
    """Refuse a document that is too deep, or too large once its aliases are written out."""
    values = 0
    anchored_values: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.AliasEvent):
            values += anchored_values.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            anchored_values[event.anchor] = 1 + len(event.value) // 100
            values += anchored_values[event.anchor]
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            anchored_values[event.anchor] = MAX_VALUES  # It is endless if it holds its own alias.
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            anchored_values[anchor] = values - values_before
        if len(open_collections) > MAX_DEPTH:
            raise TabtideError(f"{origin} is nested too deeply: the limit is {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise TabtideError(
                f"{origin} has too many values, counting those that its aliases repeat: "
                f"the limit is {MAX_VALUES:,}."
            )

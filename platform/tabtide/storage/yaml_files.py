"""Reading and writing YAML."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from tabtide.errors import TabtideError
from tabtide.storage.files import atomic


def write_yaml(path: Path, value: Any) -> None:
    """Write a YAML file atomically, with its keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    with atomic(path) as draft:
        yaml.dump(value, draft)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Read YAML 1.2, in which `no` is text, `1e-4` is a number, and no key comes twice."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise TabtideError(f"{origin} is not valid YAML: {error}") from None

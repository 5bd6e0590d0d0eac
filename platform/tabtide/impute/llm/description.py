"""What a user says about a table. It is all that a language model is ever shown."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from tabtide.arguments import explain
from tabtide.data.type_inference import Kind
from tabtide.errors import TabtideError, UnsupportedError, listing

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("descriptions/*.yaml"))}


class ColumnDescription(BaseModel, extra="forbid"):
    """One column. Plain text stands for the meaning of a number."""

    meaning: str
    unit: str = ""
    categories: list[str] = []
    type: Kind = "number"

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {"meaning": given}
        return given | {"type": "category"} if given.get("categories") else given


class Description(BaseModel, extra="forbid"):
    """A task's background and goal, and its columns."""

    background: str
    goal: str
    columns: Annotated[dict[str, ColumnDescription], Field(min_length=1)]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check a description file."""
        try:
            return cls.model_validate(_parse(path.read_bytes()))
        except YAMLError as error:
            raise TabtideError(f"{path} is not valid YAML: {error}") from None
        except ValidationError as error:
            raise TabtideError(f"In {path}: {explain(error)}") from None


def locate(name: str | Path) -> Path:
    """The file that a path, or the name of a shipped description, stands for."""
    if Path(name).is_file():
        return Path(name)
    if str(name) not in SHIPPED:
        raise TabtideError(f"There is no description file {name}. Shipped: {listing(SHIPPED)}.")
    return SHIPPED[str(name)]


def shipped_for(columns: Collection[str]) -> Path:
    """The shipped description that has exactly these columns."""
    for path in SHIPPED.values():
        if set(Description.read(path).columns) == set(columns):
            return path
    raise UnsupportedError("llm needs a `description` of this table's columns: none is shipped.")


@lru_cache(maxsize=32)
def _parse(content: bytes) -> Any:
    # The base loader keeps every scalar as text, so that categories such as 007 stay as written.
    return YAML(typ="base", pure=True).load(content)

"""Checks on the arguments of a call and on the keys of a spec, with plain error messages."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError, model_validator

from tabtide.errors import TabtideError, unknown

LISTED = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
"""Lets a spec give one value where a list is due."""


class Strict(BaseModel):
    """A part of a spec. A key that it doesn't have is refused, with the nearest that it has."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return given

    @classmethod
    def parse(cls, given: dict[str, Any], where: str = "the spec") -> Self:
        """Check what a user wrote."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise TabtideError(f"In {where}: {explain(error)}") from None


def names(given: Iterable[str]) -> list[str]:
    """Several names, or one that stands alone."""
    return [given] if isinstance(given, str) else list(given)


def checked(name: str, value: Any, kind: Any) -> Any:
    """A value as the type `kind`, or an error that names it."""
    try:
        return _validator(kind).validate_python(value)
    except ValidationError as error:
        raise TabtideError(f"{name}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """Word pydantic's complaints as one sentence each."""
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        if problem["type"] == "value_error":
            what = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            what = "is required."
        else:
            what = f"{problem['msg']}, not {problem['input']!r}."
        problems.append(f"{where}: {what}" if where else what)
    return " ".join(problems)


@cache
def _validator(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(cls)

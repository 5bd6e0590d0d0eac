"""A table from name to class, whose dataclass fields are the settings."""

import dataclasses
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    Field,
)

from tabtide.arguments import checked
from tabtide.errors import TabtideError, unknown

T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]

Choice = str | Mapping[str, Any]
"""A name, or a mapping with the key `name` and settings."""


class Registry(Generic[T]):
    """Classes by name, imported on first use. Entry points in `tabtide.<kind>s` add to them."""

    def __init__(self, kind: str, builtin: dict[str, str], unlisted: Collection[str] = ()) -> None:
        self.kind = kind
        self._builtin, self._unlisted = builtin, unlisted

    @cached_property
    def _paths(self) -> dict[str, str]:
        plugins = entry_points(group=f"tabtide.{self.kind}s")
        return self._builtin | {p.name: p.value for p in plugins if p.name not in self._builtin}

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._paths if name not in self._unlisted)

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._paths:
            raise unknown(self.kind, name, self)
        return pkgutil.resolve_name(self._paths[name])

    def create(self, choice: Choice, /, **settings: Any) -> T:
        """Build a component from its name and settings, and check both."""
        settings = as_entry(choice) | settings
        if "name" not in settings:
            raise TabtideError(f"The {self.kind} {settings} needs a `name`.")
        name = settings.pop("name")
        cls: Any = self[name]
        fields = [field.name for field in dataclasses.fields(cls)]
        for key in settings:
            if key not in fields:
                raise unknown(f"setting of {name}:", key, fields)
        return checked(name, settings, cls)

    def name(self, component: T) -> str:
        """The name under which a component's class is listed."""
        path = f"{type(component).__module__}:{type(component).__qualname__}"
        return next(name for name, listed in self._paths.items() if listed == path)

    def describe(self, component: Any) -> dict[str, Any]:
        """The name and every setting: what `create` needs to build the component again."""
        return {"name": self.name(component), **dataclasses.asdict(component)}


def as_entry(choice: Choice) -> dict[str, Any]:
    """A choice as a mapping of its name and settings."""
    return {"name": choice} if isinstance(choice, str) else dict(choice)

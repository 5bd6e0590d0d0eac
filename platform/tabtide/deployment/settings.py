"""What a deployment remembers from call to call, and which parts of that may change."""

from typing import Any

from tabtide.adapter import Adapter
from tabtide.data.headers import match_headers
from tabtide.errors import TabtideError
from tabtide.models.model import Model

Settings = dict[str, Any]
"""The arguments of `Adapter`, and the names of the `COLUMNS`."""

COLUMNS = ("id", "time", "by")
FIXED = ("method", "objective", "imputer", "seed")
"""These never change, since what has been learnt depends on them."""
SET_ONCE = (*COLUMNS, "coverage")
"""These may be added later, and then stay. All other settings last until they are given again."""


def new_adapter(model: Model, settings: Settings) -> Adapter:
    """An adapter with these settings that has learnt nothing."""
    arguments = {name: value for name, value in settings.items() if name not in COLUMNS}
    return Adapter(model, **arguments)


def key_feature(model: Model, settings: Settings) -> str | None:
    """The model's column that is also the key, if there is one."""
    by = settings["by"]
    headers = [] if by is None else [settings["rename"].get(by, by)]
    return next(iter(match_headers(model.schema.names, headers)), None)


def stream_adapter(model: Model, settings: Settings, is_shared: bool) -> Adapter:
    """`new_adapter`, for a stream. In a key's own, the key is constant and no sign of a fault."""
    key = None if is_shared else key_feature(model, settings)
    if key is None:
        return new_adapter(model, settings)
    confirm = [name for name in settings.get("confirm", ()) if name != key]
    forbid = {*settings.get("forbid", ()), key}
    return new_adapter(model, settings | {"confirm": confirm, "forbid": sorted(forbid)})


def resolve(model: Model, settings: Settings) -> Settings:
    """Check settings, and fill in the defaults."""
    columns = {name: settings.get(name) for name in COLUMNS}
    return new_adapter(model, settings).settings | columns


def merge(model: Model, kept: Settings, asked: Settings, where: object) -> Settings:
    """Apply what a call asks for to what the deployment has kept, or refuse it."""
    merged = resolve(model, kept | asked)
    for name in (*FIXED, *SET_ONCE):
        was_set = name in FIXED or kept.get(name) is not None
        if was_set and name in asked and merged[name] != resolve(model, kept)[name]:
            raise TabtideError(
                f"{where} was adapted with the {name} {kept[name]}, not {merged[name]}. "
                "Leave the option out, or give a new --state."
            )
    return merged

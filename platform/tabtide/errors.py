"""The errors that tabtide raises on purpose, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class TabtideError(ValueError):
    """Bad input or a missing piece. The command line prints the message, with no traceback."""


class UnsupportedError(TabtideError):
    """A method, imputer or backbone cannot work on this model or task. A grid skips the pair."""


class DivergedError(TabtideError):
    """A model or a method gave predictions that are NaN or infinite."""


def unknown(what: str, name: object, known: Iterable[str]) -> TabtideError:
    """Word the error for a name that is not among `known`, with the nearest one that is."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(str(name), known, n=1):
        return TabtideError(f"Unknown {what} {name!r}. Did you mean {nearest[0]!r}?")
    return TabtideError(f"Unknown {what} {name!r}. Known: {listing(known, most=30) or 'none'}.")


def listing(names: Iterable[object], most: int = 10) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise TabtideError(
            f"{error.name} is not installed. In tabtide's folder, run: pip install '.[{extra}]'"
        ) from error

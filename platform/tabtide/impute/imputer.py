"""What every imputer offers."""

from dataclasses import dataclass
from typing import Any

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source


@dataclass(kw_only=True)
class Imputer:
    """Fill nothing, and leave absent columns to the backbone's own handling.

    A subclass's dataclass fields are its settings. It keeps no state from batch to batch.
    """

    @classmethod
    def prepare(cls, source: Source) -> Any:
        """Summarise the source at training time, as a tree of arrays; None if there is no need."""
        return None

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        """Get ready to fill. `summary` is None if the model was given no source rows."""

    def fill(self, rows: Rows) -> Rows:
        """Give the absent columns values."""
        return rows

    def insights(self) -> dict[str, Any]:
        """What is worth reporting about the fills, as plain values."""
        return {}

"""A fault that the checks have found, and how it is undone."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Kind = Literal["unit", "sign", "swap", "recoded", "stuck", "noise", "out_of_range", "missing_code"]


@dataclass(frozen=True)
class Finding:
    """One fault, in one column or in a pair that is exchanged."""

    kind: Kind
    columns: tuple[int, ...]
    """Indices into `ColumnLayout.columns`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain values that say what was seen, which the alert repeats."""

    def restored(self, values: np.ndarray) -> np.ndarray:
        """Its numeric columns of `values`, converted back or exchanged back."""
        if self.kind == "swap":
            return values[list(self.columns[::-1])]
        restored = (values[list(self.columns)] - self.details["offset"]) / self.details["factor"]
        # Rounding to twelve digits returns 0.07 and not 0.07000000000000001, which trees can tell.
        largest = np.fmax.reduce(np.abs(restored), axis=None, initial=1e-30)
        return restored.round(11 - int(np.log10(largest)))

    def state_dict(self) -> dict[str, Any]:
        """The finding as plain values."""
        return {"kind": self.kind, "columns": list(self.columns), "details": self.details}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Finding":
        """Rebuild what `state_dict` gave."""
        return cls(state["kind"], tuple(state["columns"]), state["details"])

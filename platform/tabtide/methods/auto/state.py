"""What the parts of `auto` share: the units of time, and the saving of their state."""

from typing import Any

CHUNK = 32
"""Rows that count as one moment. Learning goes chunk by chunk, however the rows are batched."""
HORIZON = 65_536
"""Rows after which the long run begins to be forgotten."""
MIN_VARIANCE = 0.05
"""Keeps a rare category from looking like a large move."""


class Stateful:
    """A part whose public attributes are its state: arrays, numbers and other parts."""

    def state_dict(self) -> dict[str, Any]:
        return {
            name: value.state_dict() if isinstance(value, Stateful) else value
            for name, value in vars(self).items()
            if not name.startswith("_")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(part := getattr(self, name), Stateful):
                part.load_state_dict(value)
            else:
                setattr(self, name, value)

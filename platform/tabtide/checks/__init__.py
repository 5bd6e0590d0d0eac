"""Checks of a batch against the source: absent, renamed, broken and drifted columns."""

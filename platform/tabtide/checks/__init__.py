"""Checks of a batch against the source: absent and renamed columns."""

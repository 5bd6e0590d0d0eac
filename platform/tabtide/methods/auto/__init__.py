"""The default method. `method.py` holds its stages in their order, and docs/auto.md the model."""

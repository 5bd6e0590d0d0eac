"""The part of `auto` that learns from late labels. `ensemble.LateLabels` is its entry point."""

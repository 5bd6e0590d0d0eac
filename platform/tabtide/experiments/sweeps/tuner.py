"""Replaced by `spec`."""

from tabtide.experiments.sweeps.spec import SweepSpec

Tuner = SweepSpec

"""Sweeps: a search proposes trials, and a trial is one run on each selection stream."""

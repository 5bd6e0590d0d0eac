"""Sweeps over settings: from a tuner to its trials, and from the trials to a winner."""

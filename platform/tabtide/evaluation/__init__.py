"""Metrics, and the one loop that plays a stream and scores it."""

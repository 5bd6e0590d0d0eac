"""A deployment behind Ray Serve."""

"""A model in production: its state folder, and what it has served."""

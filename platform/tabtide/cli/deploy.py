"""The practitioner's commands."""


def train() -> None:
    """Train."""


def predict() -> None:
    """Predict."""


def evaluate() -> None:
    """Evaluate."""

"""The version of the stored format."""

from tabtide.errors import TabtideError

FORMAT = 2


def check_format(version: int, origin: object) -> None:
    """Refuse what a later release wrote."""
    if version > FORMAT:
        raise TabtideError(
            f"{origin} has format {version}, and this tabtide reads up to {FORMAT}. "
            "Upgrade tabtide."
        )

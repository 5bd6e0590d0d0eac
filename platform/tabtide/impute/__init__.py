"""Fills for the columns that are absent at test time."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.impute.imputer import Imputer

IMPUTERS: "Registry[Imputer]" = Registry(
    "imputer",
    {
        "native": "tabtide.impute.imputer:Imputer",
    },
)

"""Fills for the columns that are absent at test time."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.impute.imputer import Imputer

IMPUTERS: "Registry[Imputer]" = Registry(
    "imputer",
    {
        "native": "tabtide.impute.imputer:Imputer",
        "zero": "tabtide.impute.simple:Zero",
        "random": "tabtide.impute.simple:Random",
        "mean": "tabtide.impute.simple:Mean",
        "conditional": "tabtide.impute.conditional:Conditional",
        "llm": "tabtide.impute.llm.imputer:LLMImpute",
    },
)

"""Test-time methods, one short file each. They know nothing of Ray, files or labels."""

from typing import TYPE_CHECKING

from tabtide.registry import Registry

if TYPE_CHECKING:
    from tabtide.methods.method import Method

DEFAULT_METHOD = "auto"

METHODS: "Registry[Method]" = Registry(
    "method",
    {
        "source": "tabtide.methods.source:Unadapted",
        "auto": "tabtide.methods.auto.method:Auto",
        "ot3a": "tabtide.methods.ot3a:OT3A",
        "ot3a_printed": "tabtide.methods.ot3a:PrintedOT3A",
    },
)

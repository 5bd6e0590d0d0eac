"""The command that lists what can be named."""

from tabtide.cli.console import show


def list_names() -> None:
    """List the methods, backbones, imputers, tasks, jobs and tuners."""
    from tabtide.data.tasks import CATALOGUE
    from tabtide.impute import IMPUTERS
    from tabtide.methods import METHODS
    from tabtide.models import BACKBONES
    from tabtide.package_files import shipped
    from tabtide.storage import parse_yaml

    header = ["name", "what it is"]
    for registry in (METHODS, BACKBONES, IMPUTERS):
        rows = [(name, (registry[name].__doc__ or "").partition("\n")[0]) for name in registry]
        show(f"{registry.kind.capitalize()}s", header, rows)
    show("Tasks", header, [(name, entry.summary) for name, entry in CATALOGUE.items()])
    for folder in ("jobs", "tuners"):
        specs = {
            name: parse_yaml(path.read_bytes(), path) for name, path in shipped(folder).items()
        }
        show(folder.capitalize(), header, [(name, s.get("title", "")) for name, s in specs.items()])

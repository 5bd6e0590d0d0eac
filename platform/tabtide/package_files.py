"""The specs that ship with tabtide, in `jobs` and `tuners`."""

from pathlib import Path

from tabtide.errors import TabtideError, unknown

_PACKAGE = Path(__file__).parent
# A wheel has the specs inside the package, and a checkout has them at its top.
_HOME = _PACKAGE if (_PACKAGE / "jobs").is_dir() else _PACKAGE.parents[1]


def shipped(folder: str, pattern: str = "*.yaml") -> dict[str, Path]:
    """The specs in `jobs` or `tuners`, or other shipped files, by name."""
    return {path.stem: path for path in sorted((_HOME / folder).glob(pattern))}


def package() -> dict[str, Path]:
    """The folders that make up tabtide, by their place in a wheel."""
    beside = ("jobs", "tuners", "benchmarks/replies")
    return {"tabtide": _PACKAGE} | {f"tabtide/{name}": _HOME / name for name in beside}


def find(folder: str, name: str) -> Path:
    """The file that a path or a shipped name stands for."""
    if Path(name).is_file():
        return Path(name)
    if Path(name).suffix in (".yaml", ".yml"):
        raise TabtideError(f"There is no file {name}.")
    if name not in (specs := shipped(folder)):
        raise unknown(folder.removesuffix("s"), name, specs)
    return specs[name]

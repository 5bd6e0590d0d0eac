"""What pyproject.toml promises about other packages."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def versions(requirements, operator):
    found = {}
    for requirement in map(Requirement, requirements):
        bounds = [each.version for each in requirement.specifier if each.operator == operator]
        found[requirement.name] = Version(bounds[0]) if bounds else None
    return found


def test_the_lowest_versions_that_are_tested_are_the_floors():
    lines = (ROOT / "constraints-lowest.txt").read_text().splitlines()
    tested = versions([line for line in lines if not line.startswith("#")], "==")
    floors = versions(PROJECT["dependencies"], ">=")
    assert f"pytorch={floors.pop('torch')}." in (ROOT / "Makefile").read_text()
    del floors["ray"]
    assert tested == floors


def test_no_extra_overwrites_a_users_xgboost():
    for requirements in PROJECT["optional-dependencies"].values():
        assert "xgboost-cpu" not in versions(requirements, ">=")

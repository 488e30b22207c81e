"""What pyproject.toml says that users install."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
_FLOOR = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?>=(?P<version>[\d.]+)")


def dependencies() -> dict[str, str]:
    """Return the lowest version of each package that every install needs."""
    return _floors(_PROJECT["dependencies"])


def extras() -> dict[str, dict[str, str]]:
    """Return the lowest version of each package of each extra."""
    groups = _PROJECT["optional-dependencies"]
    return {name: _floors(groups[name]) for name in groups if name not in ("all", "dev")}


def _floors(requirements: list[str]) -> dict[str, str]:
    floors = {}
    for requirement in requirements:
        floor = _FLOOR.fullmatch(requirement)
        if floor is None:
            sys.exit(f"{requirement!r} has no floor to test. Write it as name>=version.")
        floors[floor["name"]] = floor["version"]
    return floors

"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any

from fisherscope.core.errors import MissingExtraError


def import_extra(module: str, *, extra: str) -> Any:
    """Import an optional module, or name the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which cannot be imported ({error}). Install it with: "
            f'pip install "fisherscope[{extra}]"'
        ) from error

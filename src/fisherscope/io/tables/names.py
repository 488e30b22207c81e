"""Column names: making them usable, and finding the one that a user means."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import listed
from fisherscope.io.tables.cells import folded, text_of


def unique_names(cells: Iterable[Any], notes: list[str]) -> list[str]:
    """Return tidy, distinct names. A blank one becomes unnamed_3, and a second x becomes x_2."""
    given = [
        " ".join(filter(None, map(text_of, cell))) if isinstance(cell, tuple) else text_of(cell)
        for cell in cells
    ]
    taken, seen, names = set(given), set(), []
    for position, text in enumerate(given, start=1):
        name = stem = text or f"unnamed_{position}"
        if not text or text in seen:
            name = next(n for i in count(1) if (n := f"{stem}_{i}" if i > 1 else stem) not in taken)
        seen.add(text)
        taken.add(name)
        names.append(name)
    if renamed := [name for name, text in zip(names, given, strict=True) if text not in (name, "")]:
        notes.append(f"Columns that repeat an earlier name are called {listed(renamed)}.")
    return names


def _letters(name: str) -> str:
    return re.sub(r"[\s_.()\[\]-]+", "", folded(name))


def matching_columns(wanted: Any, names: Sequence[str]) -> list[str]:
    """Return the names that match best: exactly, or but for case, or but for spacing too."""
    text = text_of(wanted)
    keys: tuple[Callable[[str], str], ...] = (str, folded, _letters)
    for key in keys:
        sought = key(text)
        if sought and (matches := [name for name in names if key(name) == sought]):
            return matches
    return []


def find_column(wanted: Any, names: Iterable[str], *, flag: str = "--target") -> str:
    """Return the name that `wanted` means, despite letter case and spaces.

    An error names the `flag` that `wanted` came from, and suggests the nearest name.

    Examples:
        >>> find_column("body_mass", ["Species", "Body Mass"])
        'Body Mass'
    """
    names = list(names)
    matches = matching_columns(wanted, names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{flag} {wanted!r} could mean {listed(matches)}. Spell it exactly.")
    keys, sought = {_letters(name): name for name in reversed(names)}, _letters(text_of(wanted))
    nearest = difflib.get_close_matches(sought, keys, n=1) or [
        key for key in reversed(keys) if len(sought) > 2 and sought in key
    ]
    hint = f" Did you mean {keys[nearest[0]]!r}?" if nearest else ""
    raise InputError(
        f"{flag} {wanted!r} is not a column of the table.{hint} "
        f"The columns are {listed(names, most=20)}."
    )

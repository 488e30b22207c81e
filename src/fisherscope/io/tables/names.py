"""Column names: making them usable, and finding the one that a user means."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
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
    taken, seen, names, renamed = set(given), set(), [], []
    for position, text in enumerate(given, start=1):
        name = text
        if not text or text in seen:
            name, number = text or f"unnamed_{position}", 1
            stem = name
            while name in taken:
                number += 1
                name = f"{stem}_{number}"
            if text:
                renamed.append(name)
        seen.add(text)
        taken.add(name)
        names.append(name)
    if renamed:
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

    Args:
        wanted: The name as the user typed it.
        names: The table's columns.
        flag: The option that `wanted` came from, for the message.

    Raises:
        InputError: If no column matches, or several do. The nearest name is suggested.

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

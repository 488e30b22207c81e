"""Columns of labels, in which spellings that differ in case or spaces are one label."""

import re

import numpy as np

from fisherscope.core.phrases import first_few, listed, quoted
from fisherscope.io.tables.cells import MISSING_OR_LABEL
from fisherscope.io.tables.columns import Column

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def label_column(
    name: str, positions: np.ndarray, texts: list[str], keys: list[str], counts: np.ndarray
) -> Column:
    """Return labels in their commonest spellings, in an order that no spelling affects.

    Args:
        name: The column's.
        positions: Each row's place among the distinct cells.
        texts: The distinct cells.
        keys: What makes two of them the same label; "" for a missing value.
        counts: How many rows hold each.
    """
    spelling: dict[str, str] = {}
    merged: dict[str, str] = {}
    for i in np.argsort(-counts, kind="stable").tolist():
        if keys[i] and spelling.setdefault(keys[i], texts[i]) != texts[i]:
            merged[texts[i]] = spelling[keys[i]]
    order = sorted(spelling)
    if all(map(_NUMBER.fullmatch, order)):
        order.sort(key=float)
    level_of = {key: level for level, key in enumerate(order)}
    levels = np.array([level_of.get(key, -1) for key in keys])
    column = Column(name, "label", levels[positions], [spelling[key] for key in order])
    if merged:
        pairs = [f"{quoted(odd)} as {quoted(usual)}" for odd, usual in merged.items()]
        column.notes.append(
            f"In {name!r}, letter case is ignored, which reads {first_few(pairs, 3)}; "
            "--categorical keeps them apart."
        )
    if unsure := [spelling[key] for key in sorted(MISSING_OR_LABEL & spelling.keys())]:
        column.notes.append(
            f"In {name!r}, {listed(unsure)} is read as a label; --missing makes it a gap."
        )
    return column

"""Typed columns: numbers, labels or dates."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd


@dataclass(eq=False)
class Column:
    """One typed column.

    Attributes:
        name: Its name.
        kind: What it holds. A "date" is still text, and an "instant" has been parsed. "other" is
            lists, complex numbers and the like.
        values: Float64 for numbers and datetime64 for instants; otherwise positions in `levels`,
            with -1 for none.
        levels: The distinct labels or dates, as text.
        strays: The rows that hold something unusable, as opposed to nothing.
        stray_texts: What those rows hold.
        notes: What was retyped or merged. They matter only if the column is used.
        declared: Whether the user gave it as categories.
        doubt: Why its numbers cannot be read without a flag.
    """

    name: str
    kind: Literal["number", "label", "date", "instant", "other"]
    values: np.ndarray
    levels: list[str] = field(default_factory=list)
    strays: np.ndarray | None = None
    stray_texts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    declared: bool = False
    doubt: Exception | None = None

    def absent(self) -> np.ndarray:
        """Return a mask of the rows without a usable value."""
        return np.isnan(self.values) if self.kind in ("number", "instant") else self.values < 0

    def at(self, rows: np.ndarray | slice) -> np.ndarray | pd.Categorical:
        """Return the values of complete rows, for a data frame."""
        if self.kind in ("number", "instant"):
            return self.values[rows]
        return pd.Categorical.from_codes(self.values[rows], self.levels).remove_unused_categories()

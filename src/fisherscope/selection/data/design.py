"""Columns as the models see them: free of units, origins and baseline levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

# A direction with less than this share of a unit column's spread is rounding error.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class Term:
    """The columns that one predictor, or one term of a formula, stands for.

    Attributes:
        values: Shape (rows, columns).
        names: One a column.
        sources: The table's columns that it is made from.
        is_factor: Whether the columns mark a factor's levels, so that a coefficient is the
            difference from the baseline level and not the effect of a standard deviation.
    """

    values: np.ndarray
    names: Sequence[str]
    sources: frozenset[str]
    is_factor: bool = False


class Scaling(NamedTuple):
    """What gives some columns mean 0 and variance 1, even near the ends of the float64 range."""

    size: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scaling":
        size = np.abs(values).max(axis=0).clip(np.finfo(float).tiny)
        centred = values / size
        centred -= (mean := centred.mean(axis=0))
        spread = np.sqrt(np.mean(centred**2, axis=0))
        return cls(size, mean, np.where(spread > 4 * np.finfo(float).eps, spread, 0))

    @property
    def sd(self) -> np.ndarray:
        return self.spread * self.size

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """A constant column becomes zeros."""
        return (values / self.size - self.mean) / np.where(self.spread > 0, self.spread, np.inf)


class _Whitening(NamedTuple):
    """One term's features are (scaling(values) - features[:, lower] @ fitted) @ inverse_root."""

    place: slice
    scaling: Scaling
    lower: list[int]
    fitted: np.ndarray
    inverse_root: np.ndarray


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A model's inputs, the way back to the named columns, and the way there for new rows.

    Attributes:
        features: Shape (rows, rank). If columns depend on each other, these are coordinates in
            the space that they span, which changes no fit and no eigenvalue above zero.
        names: The named columns.
        mixing: `features @ mixing` gives the named columns, centred. Shape (rank, columns).
        units: One unit of each named column is this many of its own.
        is_level: Whether each marks a factor's level.
        basis: Of that space, shape (columns, rank); None if no column depends on others.
    """

    features: np.ndarray
    names: tuple[str, ...]
    mixing: np.ndarray
    units: np.ndarray
    is_level: np.ndarray
    steps: tuple[_Whitening, ...] = ()
    basis: np.ndarray | None = None

    @property
    def has_nested_terms(self) -> bool:
        return any(step.lower for step in self.steps)

    def transform(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return new rows' features, and their squared distances from the table's span.

        Args:
            values: The terms' columns side by side, shape (rows, columns).
        """
        features = np.zeros_like(values, order="F")
        for place, scaling, lower, fitted, inverse_root in self.steps:
            columns = scaling(values[:, place]) - features[:, lower] @ fitted
            features[:, place] = columns @ inverse_root
        if self.basis is None:
            return features, np.zeros(len(values))
        inside = features @ self.basis
        return inside, np.square(features - inside @ self.basis.T).sum(axis=1)


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def width(column: pd.Series) -> int:
    """Return the number of a design's columns that this one becomes."""
    return 1 if is_numeric(column) else column.nunique() - 1


@dataclass(frozen=True)
class Coding:
    """How a table's columns become a model's: a number as it is, and a factor as marks.

    Attributes:
        levels: Of each column that the model uses, commonest first; None for numbers.
    """

    levels: dict[str, list[str] | None]

    def columns(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms' columns side by side, and why any row has none."""
        blocks = [term.values for term in self.terms(frame)]
        return np.hstack([np.empty((len(frame), 0)), *blocks]), np.full(len(frame), "", object)

    def terms(self, frame: pd.DataFrame) -> list[Term]:
        """Return one term for each column."""
        terms = []
        for name, levels in self.levels.items():
            if levels is None:
                terms.append(Term(frame[name].to_numpy(float)[:, None], [name], frozenset([name])))
            else:
                marks = coded(frame[name], levels).codes[:, None] == np.arange(1, len(levels))
                names = [f"{name}[{level}]" for level in levels[1:]]
                terms.append(Term(marks.astype(float), names, frozenset([name]), is_factor=True))
        return terms


def levels_of(frame: pd.DataFrame) -> dict[str, list[str] | None]:
    """Return each column's labels, by falling frequency and then by first appearance."""
    found: dict[str, list[str] | None] = dict.fromkeys(frame.columns)
    for name, column in frame.items():
        if not is_numeric(column):
            codes, labels = pd.factorize(column)
            found[name] = list(labels[np.argsort(-np.bincount(codes), kind="stable")])
    return found


def coded(column: pd.Series, levels: list[str]) -> pd.Categorical:
    return pd.Categorical(column).set_categories(levels)


def standardize(values: np.ndarray) -> np.ndarray:
    return Scaling.of(values)(values)


def build_design(terms: Sequence[Term], order: np.ndarray) -> DesignMatrix:
    """Whiten each term, after removing what the earlier terms of the same columns explain.

    So a·b is measured apart from a and b. A new unit, origin or baseline level then only rotates
    a term's columns, which a penalty on squared weights cannot see. The features' rows are those of
    the terms, in `order`.
    """
    rows = len(order)
    # Filled a column at a time, which is only quick if columns are contiguous.
    features = np.zeros((sum(len(term.names) for term in terms), rows)).T
    roots, steps, start = [], [], 0
    units: list[float] = []
    earlier: dict[frozenset[str], list[int]] = {}
    for term in terms:
        scaling = Scaling.of(term.values)
        columns, fitted = scaling(term.values[order]), np.zeros((0, len(term.names)))
        if len(term.sources) == 1:
            lower = earlier.get(term.sources, [])
        else:
            lower = [i for sources, at in earlier.items() if sources <= term.sources for i in at]
        if lower:
            fitted = np.linalg.lstsq(features[:, lower], columns, rcond=NEGLIGIBLE)[0]
            columns = columns - features[:, lower] @ fitted
        if columns.shape[1] > rows:
            _, singular, right = np.linalg.svd(columns, full_matrices=False)
            values, vectors = singular**2 / rows, right.T
        else:
            values, vectors = np.linalg.eigh(columns.T @ columns / rows)
        kept = values > NEGLIGIBLE**2
        scales, vectors = np.sqrt(values[kept]), vectors[:, kept]
        stop, inverse_root = start + len(term.names), vectors / scales @ vectors.T
        features[:, start:stop] = columns @ inverse_root
        steps.append(_Whitening(slice(start, stop), scaling, list(lower), fitted, inverse_root))
        root = vectors * scales @ vectors.T
        sizes = np.linalg.norm(root, axis=0).clip(NEGLIGIBLE)
        roots.append(root * (scaling.sd if term.is_factor else 1 / sizes))
        units += [1.0] * len(sizes) if term.is_factor else (scaling.sd * sizes).tolist()
        earlier.setdefault(term.sources, []).extend(range(start, stop))
        start = stop
    names = tuple(name for term in terms for name in term.names)
    is_level = np.array([term.is_factor for term in terms for _ in term.names], bool)
    mixing, basis = linalg.block_diag(np.zeros((0, 0)), *roots), None
    if names and (span := _span(features)).shape[1] < len(names):
        features, mixing, basis = features @ span, span.T @ mixing, span
    features = np.ascontiguousarray(features)
    return DesignMatrix(features, names, mixing, np.array(units), is_level, tuple(steps), basis)


def _span(features: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the rows' span, shape (columns, rank)."""
    rows, columns = features.shape
    if columns > rows:
        _, singular, vectors = np.linalg.svd(features, full_matrices=False)
        return vectors[singular > NEGLIGIBLE * np.sqrt(rows)].T
    values, vectors = np.linalg.eigh(features.T @ features / rows)
    return vectors[:, values > NEGLIGIBLE**2 * max(1, values[-1])]

"""Columns as the models see them: free of units, origins and baseline levels."""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A model's inputs, and the way back to the named columns.

    Attributes:
        features: Shape (rows, rank). If columns depend on each other, these are coordinates in
            the space that they span, which changes no fit and no eigenvalue above zero.
        names: The named columns.
        mixing: `features @ mixing` gives the named columns, centred. Shape (rank, columns).
    """

    features: np.ndarray
    names: tuple[str, ...]
    mixing: np.ndarray


def is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def as_factor(column: pd.Series) -> pd.Categorical:
    """Return the labels as a factor whose first level is the commonest."""
    codes, labels = pd.factorize(column)
    order = np.argsort(-np.bincount(codes), kind="stable")
    names = [str(label) for label in labels[order]]
    if len(set(names)) < len(names):
        names = [repr(label) for label in labels[order]]
    return pd.Categorical.from_codes(np.argsort(order)[codes], names)


def width(column: pd.Series) -> int:
    """Return the number of a design's columns that this one becomes."""
    return 1 if is_numeric(column) else column.nunique() - 1


def plain_terms(frame: pd.DataFrame) -> list[Term]:
    """Return one term for each column of the table."""
    terms = []
    for name, column in frame.items():
        if is_numeric(column):
            terms.append(Term(column.to_numpy(float)[:, None], [name], frozenset([name])))
        else:
            factor = as_factor(column)
            marks = factor.codes[:, None] == np.arange(1, len(factor.categories))
            names = [f"{name}[{level}]" for level in factor.categories[1:]]
            terms.append(Term(marks.astype(float), names, frozenset([name]), is_factor=True))
    return terms


def standardize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return columns with mean 0 and variance 1, and their standard deviations.

    A constant column becomes zeros. Values near the ends of the float64 range do not overflow.
    """
    size = np.abs(values).max(axis=0).clip(np.finfo(float).tiny)
    centred = values / size
    centred -= centred.mean(axis=0)
    spread = np.sqrt(np.mean(centred**2, axis=0))
    spread = np.where(spread > 4 * np.finfo(float).eps, spread, 0)
    return centred / np.where(spread > 0, spread, np.inf), spread * size


def build_design(terms: Sequence[Term], order: np.ndarray) -> DesignMatrix:
    """Whiten each term, after removing what the earlier terms of the same columns explain.

    So a·b is measured apart from a and b. A new unit, origin or baseline level then only rotates
    a term's columns, which a penalty on squared weights cannot see. The features' rows are those of
    the terms, in `order`.
    """
    rows = len(order)
    # Filled a column at a time, which is only quick if columns are contiguous.
    features = np.zeros((sum(len(term.names) for term in terms), rows)).T
    roots, start = [], 0
    earlier: dict[frozenset[str], list[int]] = {}
    for term in terms:
        columns, spread = standardize(term.values[order])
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
        stop = start + len(term.names)
        features[:, start:stop] = np.linalg.multi_dot([columns, vectors / scales, vectors.T])
        root = vectors * scales @ vectors.T
        sizes = np.linalg.norm(root, axis=0)
        roots.append(root * (spread if term.is_factor else 1 / sizes.clip(NEGLIGIBLE)))
        earlier.setdefault(term.sources, []).extend(range(start, stop))
        start = stop
    names = tuple(name for term in terms for name in term.names)
    if not names:
        return DesignMatrix(features, names, np.zeros((0, 0)))
    mixing = linalg.block_diag(*roots)
    if (basis := _span(features)).shape[1] < len(names):
        features, mixing = features @ basis, basis.T @ mixing
    return DesignMatrix(np.ascontiguousarray(features), names, mixing)


def _span(features: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the rows' span, shape (columns, rank)."""
    rows, columns = features.shape
    if columns > rows:
        _, singular, vectors = np.linalg.svd(features, full_matrices=False)
        return vectors[singular > NEGLIGIBLE * np.sqrt(rows)].T
    values, vectors = np.linalg.eigh(features.T @ features / rows)
    return vectors[:, values > NEGLIGIBLE**2 * max(1, values[-1])]

"""Patterns in a table that would make a report confident and wrong."""

import numpy as np
import pandas as pd

from fisherscope.io.tables.phrases import listed, quoted
from fisherscope.selection.design import is_numeric, standardize
from fisherscope.selection.targets import Target

_COPY = 1 - 1e-10
_NEAR_COPY = 0.999
# The share of a class that may lie on the wrong side, for it still to be nearly separated.
_NEARLY = 0.02
# Chance explains a pure level that would be this likely if the column told nothing.
_CHANCE = 1e-4


def likeness(column: pd.Series, target: Target) -> str | None:
    """Return "copy" if the column is the target under other names or units, or "near"."""
    if target.classes or not is_numeric(column):
        return "copy" if _same_partition(column, target.y) else None
    pair, _ = standardize(np.array([column.to_numpy(float), target.y]).T)
    correlation = abs(np.mean(pair[:, 0] * pair[:, 1]))
    return "copy" if correlation > _COPY else "near" if correlation > _NEAR_COPY else None


def _same_partition(column: pd.Series, y: np.ndarray) -> bool:
    # Numbered by first appearance, two copies agree; most others differ within a few rows.
    return all(
        np.array_equal(pd.factorize(column.iloc[:rows])[0], pd.factorize(y[:rows])[0])
        for rows in (50, len(y))
    )


def separated_classes(log_probabilities: np.ndarray, target: Target) -> list[str]:
    """Return the classes that a threshold on their fitted probability cuts off, or nearly."""
    found = []
    for index, label in enumerate(target.classes):
        inside = (target.y == index)[np.argsort(log_probabilities[:, index], kind="stable")]
        size, rest = inside.sum(), (~inside).sum()
        misplaced = np.cumsum(inside) + rest - np.cumsum(~inside)
        if misplaced.min() <= _NEARLY * min(size, rest):
            found.append(label)
    return found


def pure_levels(predictors: pd.DataFrame, target: Target) -> list[str]:
    """Return a warning for each factor with a level in which a class, or any count, is absent."""
    if target.likelihood.name == "gaussian":
        return []
    outcomes = target.y if target.classes else (target.y > 0).astype(int)
    shares = np.bincount(outcomes, minlength=2) / len(outcomes)
    warnings = []
    for name, column in predictors.items():
        if not is_numeric(column) or column.iloc[:50].nunique() <= 2 == column.nunique():
            codes, labels = pd.factorize(column)
            cells = np.zeros((len(labels), len(shares)))
            np.add.at(cells, (codes, outcomes), 1)
            chance = ((cells > 0) @ shares) ** cells.sum(axis=1)
            pure = (chance < _CHANCE) & (bool(target.classes) | (cells[:, 1] == 0))
            if pure.any():
                lack = "some class never occurs" if target.classes else "every count is zero"
                warnings.append(
                    f"Partial separation: {lack} where {quoted(name)} is {listed(labels[pure])}. "
                    "The penalty, not the data, keeps that effect finite."
                )
    return warnings

"""Patterns in a table that would make a report confident and wrong."""

import numpy as np
import pandas as pd

from fisherscope.core.phrases import listed, quoted
from fisherscope.selection.data.design import is_numeric, standardize
from fisherscope.selection.data.targets import Target

_COPY = 1 - 1e-10
_NEAR_COPY = 0.999
_SCREENED_ROWS = 1_000
# The share of a class that may lie on the wrong side, for it still to be nearly separated.
_NEARLY = 0.02
# Chance explains a pure level that would be this likely if the column told nothing.
_CHANCE = 1e-4


def likeness(column: pd.Series, target: Target) -> str | None:
    """Return "copy" if the column is the target under other names or units, or "near"."""
    measure = _label_likeness if target.classes or not is_numeric(column) else _number_likeness
    # Nearly every column is cleared by a few of its rows.
    few = slice(None, None, max(1, len(column) // _SCREENED_ROWS))
    return measure(column.iloc[few], target.y[few]) and measure(column, target.y)


def _number_likeness(column: pd.Series, y: np.ndarray) -> str | None:
    pair = np.array([column.to_numpy(float), y]).T
    values, ranks = (standardize(each) for each in (pair, pd.DataFrame(pair).rank().to_numpy()))
    if not values.any():
        # The rows screened are all alike, and so clear nothing.
        return "near"
    linear, monotone = (abs(np.mean(each.prod(axis=1))) for each in (values, ranks))
    return "copy" if linear > _COPY else "near" if max(linear, monotone) > _NEAR_COPY else None


def _label_likeness(column: pd.Series, y: np.ndarray) -> str | None:
    codes, outcomes = pd.factorize(column)[0], pd.factorize(y)[0]
    if np.array_equal(codes, outcomes):
        return "copy"
    levels = codes.max() + 1
    outcome_of = np.zeros(levels, int)
    outcome_of[codes] = outcomes
    # A column of few values, each of which settles the target, is a finer copy of it.
    return "near" if levels <= len(y) / 5 and (outcome_of[codes] == outcomes).all() else None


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
    frequencies = np.bincount(outcomes, minlength=2) / len(outcomes)
    warnings = []
    for name, column in predictors.items():
        if not is_numeric(column) or column.iloc[:50].nunique() <= 2 == column.nunique():
            codes, labels = pd.factorize(column)
            cells = np.zeros((len(labels), len(frequencies)))
            np.add.at(cells, (codes, outcomes), 1)
            chance = ((cells > 0) @ frequencies) ** cells.sum(axis=1)
            pure = (chance < _CHANCE) & (bool(target.classes) | (cells[:, 1] == 0))
            if pure.any():
                lack = "some class never occurs" if target.classes else "every count is zero"
                warnings.append(
                    f"Partial separation: {lack} where {quoted(name)} is {listed(labels[pure])}. "
                    "The penalty, not the data, keeps that effect finite."
                )
    return warnings

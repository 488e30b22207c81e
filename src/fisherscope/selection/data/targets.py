"""The target's family, and its values as the likelihood takes them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fisherscope.core.errors import InputError, TooLargeError
from fisherscope.io.tables.cells import text_of
from fisherscope.io.tables.screening import words_of
from fisherscope.selection.data.design import Scaling, is_numeric
from fisherscope.selection.data.limits import MAX_CLASSES
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    Likelihood,
    PoissonLikelihood,
)

FAMILIES = ("categorical", "bernoulli", "gaussian", "poisson")

_COUNT_NAME = re.compile(r"\b(?:counts?|cnt)\b|^(?:n|num|number of) ")
_MOST_CODES = 20
_LARGEST_COUNT = 1e9
# The noise variance, in the target's own units, must be a float64.
_SPREADS = (1e-100, 1e100)


@dataclass(frozen=True, eq=False)
class Target:
    """What is predicted.

    Attributes:
        y: Class numbers, standardised values or counts, shape (rows,).
        classes: The labels, in order of first appearance, so that their spelling changes nothing.
        spread: The target's own unit is this many times that of `y`.
        centre: The target's own value where `y` is 0.
        ranking: The class numbers, with their labels in sorted order.
    """

    likelihood: Likelihood
    y: np.ndarray
    classes: tuple[str, ...] = ()
    spread: float = 1.0
    centre: float = 0.0
    ranking: tuple[int, ...] = ()

    def strata(self) -> np.ndarray:
        """Return each row's class, or its decile."""
        if self.classes:
            return self.y
        ranks = np.searchsorted(np.sort(self.y), self.y)
        return ranks * 10 // len(ranks)


def choose_family(column: pd.Series, family: str | None) -> tuple[str, str]:
    """Return the family, and the reason for it."""
    if family == "bernoulli" and (classes := column.nunique()) != 2:
        raise InputError(
            f"The family bernoulli needs two classes, and {column.name!r} has {classes:,}. Use "
            "--family categorical."
        )
    if family is not None:
        return family.replace("bernoulli", "categorical"), "as asked"
    if not is_numeric(column):
        return "categorical", "the target holds labels"
    values, sizes = np.unique(column.to_numpy(float), return_counts=True)
    if len(values) == 2:
        return "categorical", "the target has two values"
    if (values % 1).any():
        return "gaussian", "the target holds measurements"
    if values[0] >= 0 and _COUNT_NAME.search(words_of(str(column.name))):
        return "poisson", "the target holds whole numbers and is named as a count"
    numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= _MOST_CODES
    # Counts and ratings thin out towards an end. Classes rarely do.
    if numbered and sizes.min() >= max(5, sizes.max() / 3):
        return "categorical", (
            f"the target holds {text_of(values[0])} to {text_of(values[-1])} about equally often, "
            "as class numbers do; if they are amounts, pass --family gaussian or poisson"
        )
    return "gaussian", (
        "the target holds whole numbers, which need not be counts; pass --family poisson for "
        "counts, or categorical for classes"
    )


def encode_target(column: pd.Series, family: str) -> Target:
    if family == "categorical":
        y, labels = pd.factorize(column)
        if len(labels) > MAX_CLASSES:
            raise TooLargeError(
                f"The target {column.name!r} has {len(labels):,} classes, and the limit is "
                f"{MAX_CLASSES}. Merge its rare classes or, for a measurement, drop --family."
            )
        classes, ranking = tuple(map(text_of, labels)), tuple(labels.argsort().tolist())
        return Target(CategoricalLikelihood(len(labels)), y, classes, ranking=ranking)
    if not is_numeric(column):
        raise InputError(
            f"The family {family} needs numbers, and {column.name!r} holds labels. Use "
            "--family categorical, or another target."
        )
    values = column.to_numpy(float)
    if family == "poisson":
        if len(bad := values[(values < 0) | (values % 1 != 0) | (values > _LARGEST_COUNT)]):
            raise InputError(
                f"The family poisson needs whole numbers from 0 to {_LARGEST_COUNT:,.0f}, and "
                f"{column.name!r} holds {bad[0]:g}. Use --family gaussian."
            )
        return Target(PoissonLikelihood(), values)
    scaling = Scaling.of(values)
    spread, centre = float(scaling.sd), float(scaling.mean * scaling.size)
    if not _SPREADS[0] < spread < _SPREADS[1]:
        raise InputError(
            f"The target {column.name!r} has a standard deviation of {spread:g}, which is too "
            "extreme to compute with. Change its unit or its origin."
        )
    return Target(GaussianLikelihood(), scaling(values), spread=spread, centre=centre)

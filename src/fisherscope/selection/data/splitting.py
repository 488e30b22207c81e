"""Which rows must stay together, and so which folds a table gets."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, quoted
from fisherscope.core.seeds import generator
from fisherscope.selection.data.design import is_numeric
from fisherscope.selection.data.folds import Folds, forward_folds, stratified_folds
from fisherscope.selection.data.intake import Intake

_SHUFFLE_STREAM = 2


def split(
    intake: Intake, *, group: str | None, time: str | None, count: int, seed: int
) -> tuple[Folds, str]:
    """Return the folds, and a sentence that describes them."""
    frame = intake.table.frame
    if time is not None:
        folds = forward_folds(_ranks(frame[time]), count)
        unscored = int((folds.blocks < folds.tests[0]).sum())
        return folds, (
            f"{len(folds.tests)} folds in the order of {quoted(time)}, each predicted from earlier "
            f"rows alone. The first {counted(unscored, 'row')} only train."
        )
    groups, remark = _duplicates(frame[list(intake.table.predictors)], intake.target.y, seed)
    if group is not None:
        named = pd.factorize(frame[group])[0]
        groups = _joined(named, groups)
        if groups.max() < named.max() / 2:
            groups = named
            remark = " Equal rows occur in many groups, and are not kept together across them."
        remark = f" Rows with the same {quoted(group)} stay together.{remark}"
    folds = stratified_folds(intake.target.strata(), groups, count, seed)
    return folds, f"{len(folds.tests)} folds, stratified by the target.{remark}"


def _ranks(column: pd.Series) -> np.ndarray:
    if not (is_numeric(column) or pd.api.types.is_datetime64_any_dtype(column)):
        raise InputError(
            f"--time {column.name!r} holds labels, which have no order. Choose a column of dates "
            "or numbers, or pass this one as --group."
        )
    return pd.factorize(column, sort=True)[0]


def _duplicates(predictors: pd.DataFrame, y: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """Return a group for each row, shared by the rows that repeat its predictors.

    In a table of a few factors, equal rows are separate observations. Holding them all out at
    once would remove a whole cell from training, so repeats that chance explains stay apart.
    """
    alone = np.arange(len(y))
    # A few measured columns usually show that no two rows are equal.
    if not predictors.iloc[:, :4].duplicated().any():
        return alone, ""
    codes = [pd.factorize(column)[0] for _, column in predictors.items()]
    inputs, outcome = _combined(codes), pd.factorize(y)[0]
    rows = _combined([inputs, outcome])
    if not (repeats := len(y) - 1 - rows.max()):
        return alone, ""
    random = generator(seed, _SHUFFLE_STREAM)
    by_chance = len(y) - 1 - _combined([random.permutation(c) for c in (*codes, outcome)]).max()
    # Grouping by the target as well would put a row's opposite in training, and never its like.
    repeated = np.bincount(inputs, np.bincount(rows)[rows] > 1)[inputs] > 0
    groups = pd.factorize(np.where(repeated, inputs, len(y) + alone))[0]
    if by_chance > max(repeats / 2, len(y) / 20) or np.bincount(groups).max() > len(y) / 4:
        return alone, (
            f" The columns have few values, so the {counted(repeats, 'repeated row')} are taken "
            "as separate observations; if they are copies, pass --group."
        )
    return groups, f" Duplicates ({counted(repeats, 'row')}) stay with their originals."


def _combined(codes: list[np.ndarray]) -> np.ndarray:
    """Number the distinct combinations of several codes, by first appearance."""
    combined = codes[0]
    for more in codes[1:]:
        combined = pd.factorize(combined * (more.max() + 1) + more)[0]
    return combined


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the smallest groups that split no group of either kind."""
    size = len(first)
    links = sparse.coo_array((np.ones(size), (first, size + second)), shape=(2 * size, 2 * size))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][first])[0]

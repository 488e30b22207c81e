"""Which rows must stay together, and the folds that all candidates share."""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import counted, quoted
from fisherscope.core.seeds import FOLDS, SHUFFLE, generator
from fisherscope.selection.data.design import is_numeric
from fisherscope.selection.data.intake import Intake

LEAST_FOLDS = 3

# Beyond this, two inner folds choose a penalty as well as four.
_MANY_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Folds:
    """Nested cross-validation, with every set of rows a union of blocks.

    A fit without blocks i and j helps fold i choose its penalty, on block j, and helps fold j,
    on block i. That halves the inner fits, and no fold's choice sees its own rows.

    Attributes:
        blocks: Each row's block, shape (rows,).
        clusters: Rows with the same number are not independent, shape (rows,).
        tests: Each fold's held-out block, shape (folds,).
        trains: Each fold's training blocks, shape (folds, blocks).
        inner_trains: The blocks of each inner fit, shape (fits, blocks).
        inner_tests: Whether a fold scores an inner fit on a block, shape (folds, fits, blocks).
        times: Each row's rank among the distinct times, if the folds follow time.
    """

    blocks: np.ndarray
    clusters: np.ndarray
    tests: np.ndarray
    trains: np.ndarray
    inner_trains: np.ndarray
    inner_tests: np.ndarray
    times: np.ndarray | None = None

    def at(self, order: np.ndarray) -> "Folds":
        """Return the same folds, for the rows in another order."""
        times = None if self.times is None else self.times[order]
        return replace(self, blocks=self.blocks[order], clusters=self.clusters[order], times=times)


def stratified_folds(
    strata: np.ndarray, groups: np.ndarray, count: int, seed: int, repeat: int = 0
) -> Folds:
    """Deal whole groups into at most `count` folds, each with its share of every stratum.

    Args:
        strata: Each row's stratum, numbered from 0.
        groups: Each row's group, numbered from 0.
        count: The number of folds, if there are as many groups.
        seed: Orders groups of the same size.
        repeat: Above 0, groups of all sizes are shuffled, so that each repeat has other folds.
    """
    sizes = np.bincount(groups)
    count = _possible(count, len(sizes), "groups of rows", "Group the rows more finely.")
    # A group counts towards its rarest stratum, which is the one that a fold could lack.
    by_rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    stratum_of = np.full(len(sizes), len(by_rarity))
    np.minimum.at(stratum_of, groups, by_rarity[strata])
    shuffle = generator(seed, FOLDS, *[repeat] * bool(repeat)).random(len(sizes))
    order = np.lexsort((shuffle, 0 * sizes if repeat else -sizes, stratum_of))

    fold_of = np.empty(len(sizes), int)
    totals, current = [0] * count, -1
    dealt = zip(order.tolist(), stratum_of[order].tolist(), sizes[order].tolist(), strict=True)
    for group, stratum, size in dealt:
        if stratum != current:
            current, loads = stratum, [(0, total, fold) for fold, total in enumerate(totals)]
        in_stratum, _, fold = min(loads)
        totals[fold] += size
        loads[fold] = (in_stratum + size, totals[fold], fold)
        fold_of[group] = fold

    reach = 1 if len(groups) > _MANY_ROWS else 2
    pairs = [(i, j) for i, j in combinations(range(count), 2) if min(j - i, count + i - j) <= reach]
    inner_trains = np.ones((len(pairs), count), bool)
    inner_tests = np.zeros((count, len(pairs), count), bool)
    for fit, (i, j) in enumerate(pairs):
        inner_trains[fit, [i, j]] = False
        inner_tests[i, fit, j] = inner_tests[j, fit, i] = True
    trains = ~np.eye(count, dtype=bool)
    return Folds(fold_of[groups], groups, np.arange(count), trains, inner_trains, inner_tests)


def forward_folds(times: np.ndarray, count: int) -> Folds:
    """Cut time into `count` + 2 blocks, and predict each from the third on by those before it.

    Args:
        times: Each row's rank among the distinct times. Rows of one time stay together.
        count: The number of folds, if there are enough distinct times.
    """
    sizes = np.bincount(times)
    remedy = "Give a finer time, or pass the column as the group."
    total = _possible(count, len(sizes), "distinct times", remedy, spare=2) + 2
    blocks = runs(sizes, total)[times]
    before = np.tri(total, k=-1, dtype=bool)
    tests = np.arange(2, total)
    # Inner fit f learns from blocks 0 to f, and is scored on the next.
    inner_tests = before[tests][:, None, :] & np.eye(total, dtype=bool)[1:-1]
    # Neighbouring rows are alike, so a run of √n of them counts as one observation.
    clusters = runs(sizes, min(len(sizes), max(2 * total, math.isqrt(len(times)))))[times]
    return Folds(blocks, clusters, tests, before[tests], before[1:-1], inner_tests, times)


def runs(sizes: np.ndarray, count: int) -> np.ndarray:
    """Number consecutive items by `count` runs, none empty, of about the same total size."""
    steps = np.arange(1, count)
    even = np.searchsorted(np.cumsum(sizes) - sizes / 2, steps * sizes.sum() / count)
    starts = np.maximum.accumulate((even - steps).clip(0, len(sizes) - count)) + steps
    return np.searchsorted(starts, np.arange(len(sizes)), side="right")


def _possible(count: int, units: int, unit: str, remedy: str, spare: int = 0) -> int:
    if units < LEAST_FOLDS + spare:
        raise InputError(
            f"Cross-validation needs {LEAST_FOLDS + spare} or more {unit}, and the table has "
            f"{units}. {remedy}"
        )
    return min(count, units - spare)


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
    random = generator(seed, SHUFFLE)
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

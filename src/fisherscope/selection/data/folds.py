"""The folds that all candidates share."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator

LEAST_FOLDS = 3

_FOLD_STREAM = 0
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
    """

    blocks: np.ndarray
    clusters: np.ndarray
    tests: np.ndarray
    trains: np.ndarray
    inner_trains: np.ndarray
    inner_tests: np.ndarray


def stratified_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Folds:
    """Deal whole groups into at most `count` folds, each with its share of every stratum.

    Args:
        strata: Each row's stratum, numbered from 0.
        groups: Each row's group, numbered from 0.
        count: The number of folds, if there are as many groups.
        seed: Orders groups of the same size.
    """
    sizes = np.bincount(groups)
    count = _possible(count, len(sizes), "groups of rows", "Group the rows more finely.")
    # A group counts towards its rarest stratum, which is the one that a fold could lack.
    by_rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    stratum_of = np.full(len(sizes), len(by_rarity))
    np.minimum.at(stratum_of, groups, by_rarity[strata])
    order = np.lexsort((generator(seed, _FOLD_STREAM).random(len(sizes)), -sizes, stratum_of))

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
    blocks = _runs(sizes, total)[times]
    before = np.tri(total, k=-1, dtype=bool)
    tests = np.arange(2, total)
    # Inner fit f learns from blocks 0 to f, and is scored on the next.
    inner_tests = before[tests][:, None, :] & np.eye(total, dtype=bool)[1:-1]
    # Neighbouring rows are alike, so a run of √n of them counts as one observation.
    clusters = _runs(sizes, min(len(sizes), max(2 * total, math.isqrt(len(times)))))[times]
    return Folds(blocks, clusters, tests, before[tests], before[1:-1], inner_tests)


def _runs(sizes: np.ndarray, count: int) -> np.ndarray:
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

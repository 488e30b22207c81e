"""Gauss-Legendre product rules, for whole boxes with few parameters."""

import functools
import math
from contextlib import suppress

import numpy as np
import torch
from scipy.special import roots_legendre

from fisherscope.core.spectra import QUADRATURE, Sample, Spectra, joined
from fisherscope.dimension.blocks import block_size, in_blocks, operations
from fisherscope.dimension.effort import OutOfBudget
from fisherscope.dimension.integral.problem import Integral, relative_error

MOST_PARAMETERS = 3
# All even, so that no node lies on the centre, where F is often singular.
_ORDERS = (6, 10, 14, 22, 32, 48, 72, 108, 162, 244, 364, 546, 820)
_MOST_NODES = 40_000
# Smooth integrands gain digits so fast that a moment's more work is worth it, asked for or not.
_FREE_ACCURACY, _FREE_OPERATIONS = 1e-8, 3e8

Rule = tuple[Spectra, np.ndarray]


def fewest_evaluations(d: int) -> int:
    """Return the cost of the three rules that an error estimate needs."""
    return sum(order**d for order in _ORDERS[:3])


def refine(problem: Integral, share: float) -> Sample | None:
    """Raise the order until three rules agree, within `share` of the budget.

    Returns:
        The last three rules, or None if F was zero at every node of the third.
    """
    rules: list[Rule] = []
    sample, error = None, math.inf
    with suppress(OutOfBudget):
        for order in _ORDERS:
            nodes = order**problem.region.d
            free = nodes * operations(problem.engine) <= _FREE_OPERATIONS
            aim = _FREE_ACCURACY if free else max(problem.tolerance, _FREE_ACCURACY)
            fits = nodes <= min(_MOST_NODES, share * problem.budget.affordable())
            if len(rules) == 3 and (error <= min(aim, problem.tolerance or aim) or not fits):
                break
            rules = [*rules[-2:], _rule(problem, order, optional=len(rules) == 3)]
            if len(rules) == 3:
                if not rules[-1][0].traces.any():
                    break
                sample = _sample(rules)
                error = relative_error(problem.readings(sample))
    return sample


def _rule(problem: Integral, order: int, *, optional: bool) -> Rule:
    low, high = problem.region.low, problem.region.high
    nodes, weights = roots_legendre(order)
    grid = np.stack(np.meshgrid(*[(nodes + 1) / 2] * len(low), indexing="ij"), axis=-1)
    thetas = torch.from_numpy(low + (high - low) * grid.reshape(-1, len(low)))
    blocks = in_blocks(thetas, block_size(problem.engine))
    spectra = problem.spectra(f"quadrature {order}", blocks, optional=optional)
    return spectra, functools.reduce(np.multiply.outer, [weights / 2] * len(low)).ravel()


def _sample(rules: list[Rule]) -> Sample:
    return Sample(
        QUADRATURE,
        joined([spectra for spectra, _ in rules]),
        np.log(np.concatenate([weights for _, weights in rules])),
        np.repeat(np.arange(len(rules)), [len(weights) for _, weights in rules]),
        np.array([weights @ spectra.traces for spectra, weights in rules]),
    )

"""Laplace's evidence, log p(y | θ) - α|θ|²/2 - ½ log det(I + nF/α), and the α that maximises it.

Minus the evidence is a description length, with a Gaussian prior in place of a domain.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from scipy import interpolate, optimize

from fisherscope.core.errors import FisherscopeError, UnsupportedError
from fisherscope.core.phrases import number
from fisherscope.description.data_fit import LogLikelihood
from fisherscope.description.occam import Curvature
from fisherscope.fisher.engine import Engine

# Where only bounds are known, the search measures this many precisions and interpolates.
_SEARCHED = 5
# Each step toward the mode is a forward and a backward pass over the inputs.
_STEPS = 10
# In nats. Optimisers stop within this of the mode.
_WELL_FITTED = 0.1


@dataclass(frozen=True, repr=False, eq=False)
class MarginalLikelihood:
    """The public `Evidence` describes these fields."""

    value: float
    lower: float
    upper: float
    kind: str
    prior_precision: float
    chosen: bool
    log_likelihood: float
    penalty: float
    occam: float
    n: float
    d: int
    engine: str
    seed: int
    warnings: tuple[str, ...]
    # Rows of α, and of the evidence's guaranteed lower and upper end there.
    _curve: np.ndarray


def marginal_likelihood(
    engine: Engine, likelihood: LogLikelihood, curvature: Curvature, precision: float | None
) -> MarginalLikelihood:
    """Return the evidence at the current θ, for this prior precision or for the best one."""
    square, chosen = float(engine.current().square().sum()), precision is None
    doubts: list[str] = []
    if precision is None:
        # Sampled labels give fewer rows than F has.
        side = engine.d if engine.sampled else engine.side
        precision = _best_precision(curvature, square, side, doubts)
    (det,) = curvature.log_dets([precision])
    least, most = float(det.lower) / 2, float(det.upper) / 2
    fit = likelihood.value - precision * square / 2
    # Bounds give their lower end as the value, here as everywhere.
    occam = most if det.kind == "bounds" else float(det.value) / 2
    gain = _best_nearby(engine, likelihood, curvature, precision) - fit
    n = engine.observations * float(likelihood.repeats.mean())
    if gain > max(_WELL_FITTED, (most - least) / 20):
        doubts.append(_off_mode(gain, precision, n, chosen=chosen))
    grid = precision * np.geomspace(1e-2, 1e2, 81)
    bands = np.array([curvature.band(each)[::-1] for each in grid]).T
    return MarginalLikelihood(
        value=fit - occam,
        lower=fit - most,
        upper=fit - least,
        kind=det.kind,
        prior_precision=precision,
        chosen=chosen,
        log_likelihood=likelihood.value,
        penalty=precision * square / 2,
        occam=occam,
        n=n,
        d=engine.d,
        engine=curvature.method,
        seed=engine.seed,
        warnings=tuple(dict.fromkeys([*curvature.warnings, *doubts])),
        _curve=np.vstack([grid, likelihood.value - (grid * square + bands) / 2]),
    )


def _best_precision(curvature: Curvature, square: float, side: int, doubts: list[str]) -> float:
    """The evidence is concave in log α, and highest where α|θ|² = γ = Σ λ/(λ + α)."""
    if not square or not curvature.trace:
        cause = "Every parameter is zero" if not square else "The Fisher matrix is zero"
        raise UnsupportedError(
            f"{cause}, so no prior precision is best. Fit the model first, or pass "
            "prior_precision=."
        )
    # Of all spectra with one trace, a single eigenvalue has the least γ and equal ones the most.
    least = max(_balance(curvature.eigenvalues, square), _balance(curvature.trace, square))
    if curvature.is_exact:
        best = _balance(curvature.eigenvalues, square)
    else:
        most = _balance(curvature.trace / side, square, count=side)
        best = _searched(curvature, square, least, max(most, 1.01 * least), doubts)
    if (determined := best * square) < 1:
        doubts.append(
            f"Under the chosen prior the data determine only {determined:.2g} of a direction, so "
            "they say little about its precision. Pass the prior_precision that you believe in."
        )
    return best


def _balance(eigenvalues: np.ndarray | float, square: float, count: int = 1) -> float:
    """Return the α with α|θ|² = γ, for `count` copies of each eigenvalue."""
    values = np.atleast_1d(eigenvalues)
    if not values.any():
        return 0.0

    def excess(log: float) -> float:
        return math.exp(log) * square - count * float((values / (values + math.exp(log))).sum())

    low, high = min(values.max(), 0.25 / square), 2 * count * len(values) / square
    return math.exp(optimize.brentq(excess, math.log(low), math.log(high), xtol=1e-13))


def _searched(
    curvature: Curvature, square: float, least: float, most: float, doubts: list[str]
) -> float:
    """Return the best α between two that are known to hold it, from log-determinants on a grid."""
    logs = np.linspace(math.log(least), math.log(most), _SEARCHED)
    found = curvature.log_dets(np.exp(logs).tolist())
    if curvature.is_exact:  # The whole spectrum proved the cheapest way to them.
        return _balance(curvature.eigenvalues, square)
    fine = np.linspace(logs[0], logs[-1], 400)
    ends = [((det.lower + det.upper) / 2, det.lower, det.upper) for det in found]
    middle, highest, lowest = -(np.exp(fine) * square + interpolate.CubicSpline(logs, ends)(fine).T)
    rivals = np.exp(fine[highest >= min(lowest.max(), highest.max())])
    if rivals[-1] > 2 * rivals[0]:
        doubts.append(
            "The log-determinant is not known closely enough to tell prior precisions from "
            f"{number(rivals[0], 2)} to {number(rivals[-1], 2)} apart, so the search is rough. "
            "Pass a smaller tolerance=, or raise max_rank."
        )
    return math.exp(fine[middle.argmax()])


def _best_nearby(
    engine: Engine, likelihood: LogLikelihood, curvature: Curvature, precision: float
) -> float:
    """Return the highest log p(y | θ) - α|θ|²/2 that a few steps of L-BFGS reach."""
    start, root = engine.current().numpy(), curvature.root(precision)
    reached = [likelihood.value - precision * float(start @ start) / 2]

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        if len(reached) > _STEPS:
            raise StopIteration
        theta, value = start + np.dot(root, step), -math.inf
        with suppress(FisherscopeError):
            value, gradient = likelihood.with_gradient(torch.from_numpy(theta))
        if not (math.isfinite(value) and gradient.isfinite().all()):
            # The model fails there. A finite loss lets the line search back off.
            reached.append(-math.inf)
            return 1 + float(step @ step), 2 * step
        reached.append(value - precision * float(theta @ theta) / 2)
        return reached[0] - reached[-1], np.dot(precision * theta - gradient.numpy(), root)

    options = {"maxcor": 3, "gtol": 1e-4 if np.ndim(root) else 0}
    with suppress(StopIteration), np.errstate(all="ignore"):
        optimize.minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
    return max(reached)


def _off_mode(gain: float, precision: float, n: float, *, chosen: bool) -> str:
    fault = (
        "θ is not the posterior's mode under this prior, as Laplace's formula assumes: parameters "
        f"nearby gain at least {number(gain, 3)} nats."
    )
    refit = f"with a weight decay of {precision / n:.3g} on the mean loss"
    if not chosen:
        return f"{fault} Fit further, {refit}."
    return (
        f"{fault} The search held θ fixed, so do not trust its prior precision yet: refit {refit}, "
        "and repeat until the precision settles."
    )

"""The Gaussian over a model's outputs that a Laplace posterior implies at each input."""

import math
from typing import Any

import numpy as np

from fisherscope.adapters.glm_families import Weighted
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.families import (
    Bernoulli,
    Categorical,
    Family,
    Gaussian,
    GaussianLogVariance,
    Poisson,
    Probabilities,
)
from fisherscope.families.distributions import ClosedForm
from fisherscope.fisher.engine import Engine
from fisherscope.generalization.laplace.linearized import (
    UncertainLogits,
    UncertainLogRates,
    UncertainMeans,
)
from fisherscope.generalization.laplace.normal_lognormal import UncertainVariances
from fisherscope.generalization.laplace.parameter_spread import Spread
from fisherscope.generalization.posterior import Posterior
from fisherscope.numerics.real_arrays import Origin

# Beyond this standard deviation of a logit, log rate or log variance, a quadratic is a poor fit.
_WIDE = 2.0


def unit_family(engine: Engine) -> Family:
    """Return the family of one observation, whatever weights the rows have."""
    family = engine.source.family
    return family.unit if isinstance(family, Weighted) else family


def output_posterior(
    engine: Engine,
    spread: Spread,
    *,
    noise: float | None,
    seed: int,
    origin: Origin,
    warnings: tuple[str, ...],
) -> Posterior:
    """Return the posterior over the distributions of the outputs at the engine's inputs."""
    family = unit_family(engine)
    kind = _kind(family)
    means, covariances = _moments(engine, family, spread)
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    given: dict[str, Any] = {"origin": origin, "warnings": warnings}
    if kind == "means":
        assert noise is not None
        return UncertainMeans(means[..., 0], variances[..., 0], noise=noise, **given)
    if kind == "pairs" and not variances[..., 1].any():
        known = np.exp(means[..., 1])
        return UncertainMeans(means[..., 0], variances[..., 0], noise=known, **given)
    # Logits are centred, so that of two classes each has a quarter of their gap's variance.
    spreads = np.sqrt(4 * variances.max(axis=-1) if kind == "logits" else variances[..., -1])
    if wide := int((spreads > _WIDE).sum()):
        given["warnings"] += (
            f"At {wide:,} of {spreads.size:,} predictions the outputs are very uncertain (standard "
            f"deviation up to {spreads.max():.3g}), as near separation or under a weak prior. The "
            "Laplace approximation is unreliable there.",
        )
    if kind == "log rates":
        return UncertainLogRates(means[..., 0], variances[..., 0], **given)
    if kind == "pairs":
        return UncertainVariances(means, covariances, **given)
    return UncertainLogits(means, covariances, seed=seed, **given)


def _kind(family: Family) -> str:
    """Return what is taken to be Gaussian. A pair is a mean and a log variance."""
    returned = family.name if isinstance(family, ClosedForm) else None
    if isinstance(family, Categorical | Probabilities | Bernoulli):
        return "logits"
    if isinstance(family, Gaussian):
        return "means"
    if isinstance(family, GaussianLogVariance) or returned == "Normal":
        return "pairs"
    if isinstance(family, Poisson) or returned == "Poisson":
        return "log rates"
    raise UnsupportedError(
        f"A Laplace posterior cannot predict for the family {family.name!r}, though it has a mean "
        "and a covariance. It predicts classes, Gaussians and Poisson counts."
    )


def _moments(engine: Engine, family: Family, spread: Spread) -> tuple[np.ndarray, np.ndarray]:
    """Return means (*predictions, k) and covariances, for the k outputs of one distribution."""
    _, positions, width = engine.source.outputs().shape[1:]
    used, kind = 1 if isinstance(engine.source.family, Weighted) else width, _kind(family)
    k = used if isinstance(family, Categorical | Probabilities) else 2 if kind == "pairs" else 1
    shape = [engine.inputs, *(size for size in (positions, used // k) if size > 1)]
    require_memory(
        48 * math.prod(shape) * k**2,
        job=f"The covariance of {k:,} outputs at {engine.inputs:,} inputs",
        remedy="Predict at fewer inputs at a time.",
    )
    means, covariances = [], []
    with task("Linearising", engine.inputs) as advance:
        for outputs, derivatives in engine.source.output_jacobians():
            if outputs.shape[1] != positions * width:
                raise InputError("The outputs change shape between batches. Predict each apart.")
            values = outputs.cpu().numpy().reshape(-1, width)[:, :used]
            jacobians = derivatives.cpu().numpy().reshape(-1, width, engine.d)[:, :used]
            # Several pairs have all their means first.
            values = values.reshape(-1, k, used // k).mT.reshape(-1, k)
            jacobians = jacobians.reshape(-1, k, used // k, engine.d).swapaxes(1, 2)
            values, jacobians = _on_natural_scale(
                family, values, jacobians.reshape(-1, k, engine.d)
            )
            means.append(values)
            covariances.append(spread.pushed(jacobians, centred=kind == "logits"))
            advance(len(outputs))
    k = means[0].shape[1]
    return (
        np.concatenate(means).reshape(*shape, k),
        np.concatenate(covariances).reshape(*shape, k, k),
    )


@np.errstate(all="ignore")
def _on_natural_scale(
    family: Family, values: np.ndarray, jacobians: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return any classes as logits, rates as log rates, and scales as log variances."""
    if isinstance(family, Probabilities):
        if values.shape[1] == 1:
            values, jacobians = np.hstack([1 - values, values]), np.hstack([-jacobians, jacobians])
        values, jacobians = np.log(values), jacobians / values[..., None]
    elif isinstance(family, Bernoulli):
        values, jacobians = (np.hstack([np.zeros_like(v), v]) for v in (values, jacobians))
    elif isinstance(family, ClosedForm):
        power, last = 2 if family.name == "Normal" else 1, values[:, -1:]
        values = np.hstack([values[:, :-1], power * np.log(last)])
        jacobians = np.hstack([jacobians[:, :-1], power * jacobians[:, -1:] / last[..., None]])
    if not (np.isfinite(values).all() and np.isfinite(jacobians).all()):
        raise InputError(
            "An output or its derivative is not finite at some input, as for a probability of "
            "exactly 0, so it cannot be linearised. Return finite logits."
        )
    return values, jacobians

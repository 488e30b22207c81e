"""The Gaussian over a model's outputs that a Laplace posterior implies at each input."""

import math
from functools import partial

import numpy as np
import torch

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.families import Family
from fisherscope.families.glm import Weighted
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.laplace.linearized import UncertainLogits, UncertainLogRates
from fisherscope.generalization.laplace.normal_lognormal import UncertainVariances
from fisherscope.generalization.laplace.parameter_spread import Spread
from fisherscope.generalization.posterior import Posterior
from fisherscope.numerics.real_arrays import Origin

# Beyond this standard deviation of a logit, log rate or log variance, a quadratic is a poor fit.
_WIDE = 2.0
_TINY = float(np.finfo(float).tiny)
# What is taken to be Gaussian, by the family's name. A pair is a mean and a log variance.
_SCALES = {
    **dict.fromkeys(("categorical", "probabilities", "bernoulli"), "logits"),
    **dict.fromkeys(("gaussian_logvar", "Normal"), "pairs"),
    **dict.fromkeys(("poisson", "Poisson"), "log rates"),
    "gaussian": "means",
}


def unit_family(family: Family) -> Family:
    """Return the family of one observation, whatever weights the rows have."""
    return family.unit if isinstance(family, Weighted) else family


def output_posterior(
    source: Source,
    spread: Spread,
    *,
    noise: float | None,
    seed: int,
    origin: Origin,
    warnings: tuple[str, ...],
) -> Posterior:
    """Return the posterior over the distributions of the outputs at the source's inputs."""
    name = unit_family(source.family).name
    if name not in _SCALES:
        raise UnsupportedError(
            f"A Laplace posterior cannot predict for the family {name!r}, though it has a mean "
            "and a covariance. It predicts classes, Gaussians and Poisson counts."
        )
    scale, tensor = _SCALES[name], partial(torch.tensor, device=origin.device)
    means, covariances = _moments(source, name, spread)
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    if scale == "means" or (scale == "pairs" and not variances[..., 1].any()):
        known = np.exp(means[..., 1]) if noise is None else np.array(noise)
        parts = map(tensor, (means[..., 0], variances[..., 0] / known, np.sqrt(known)))
        return UncertainMean(*parts)._reported(origin, warnings)
    # Logits are centred, so that of two classes each has a quarter of their gap's variance.
    spreads = np.sqrt(4 * variances.max(axis=-1) if scale == "logits" else variances[..., -1])
    if wide := int((spreads > _WIDE).sum()):
        warnings += (
            f"At {wide:,} of {spreads.size:,} predictions the outputs are very uncertain (standard "
            f"deviation up to {spreads.max():.3g}), as near separation or under a weak prior. The "
            "Laplace approximation is unreliable there.",
        )
    if scale == "log rates":
        return UncertainLogRates(means[..., 0], variances[..., 0])._reported(origin, warnings)
    if scale == "pairs":
        return UncertainVariances(tensor(means), tensor(covariances))._reported(origin, warnings)
    return UncertainLogits(means, covariances, seed)._reported(origin, warnings)


def _moments(source: Source, name: str, spread: Spread) -> tuple[np.ndarray, np.ndarray]:
    """Return means (*predictions, k) and covariances, for the k outputs of one distribution."""
    inputs, positions, width = source.outputs().shape[1:]
    used = width - isinstance(source.family, Weighted)
    k = used if name in ("categorical", "probabilities") else 1 + (_SCALES[name] == "pairs")
    shape = [inputs, *(size for size in (positions, used // k) if size > 1)]
    require_memory(
        48 * math.prod(shape) * k**2,
        job=f"The covariance of {k:,} outputs at {inputs:,} inputs",
        remedy="Predict at fewer inputs at a time.",
    )

    def by_prediction(values: torch.Tensor) -> np.ndarray:
        # Several pairs have all their means first.
        kept = values.cpu().numpy().reshape(len(values) * positions, width, -1)[:, :used]
        return (
            kept.reshape(len(kept), k, used // k, -1).swapaxes(1, 2).reshape(-1, k, kept.shape[2])
        )

    means, covariances = [], []
    with task("Linearising", inputs) as advance:
        for batch in source.output_jacobians():
            values, jacobians = _on_natural_scale(name, *map(by_prediction, batch))
            means.append(values[..., 0])
            covariances.append(spread.pushed(jacobians, centred=_SCALES[name] == "logits"))
            advance(len(batch[0]))
    k = means[0].shape[1]
    return (
        np.concatenate(means).reshape(*shape, k),
        np.concatenate(covariances).reshape(*shape, k, k),
    )


@np.errstate(all="ignore")
def _on_natural_scale(
    name: str, values: np.ndarray, jacobians: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return any classes as logits, rates as log rates, and scales as log variances."""
    if name == "probabilities":
        if values.shape[1] == 1:
            values, jacobians = np.hstack([1 - values, values]), np.hstack([-jacobians, jacobians])
        # An outcome that a circuit cannot give has no derivative either.
        values = np.where((values == 0) & ~jacobians.any(axis=2, keepdims=True), _TINY, values)
        values, jacobians = np.log(values), jacobians / values
    elif name == "bernoulli":
        values, jacobians = (np.hstack([np.zeros_like(v), v]) for v in (values, jacobians))
    elif name in ("Normal", "Poisson"):
        power, last = 2 if name == "Normal" else 1, values[:, -1:]
        values = np.hstack([values[:, :-1], power * np.log(last)])
        jacobians = np.hstack([jacobians[:, :-1], power * jacobians[:, -1:] / last])
    if not (np.isfinite(values).all() and np.isfinite(jacobians).all()):
        raise InputError(
            "An output or its derivative is not finite at some input, as for a probability of "
            "exactly 0, so it cannot be linearised. Return finite logits."
        )
    return values, jacobians

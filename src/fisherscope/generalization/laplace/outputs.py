"""The Gaussian over a model's outputs that a Laplace posterior implies at each input."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.families import Gaussian
from fisherscope.families.glm import Weighted, unit_family
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.conjugate.gaussian import UncertainMean
from fisherscope.generalization.laplace.covariance import FreeDirections, LaplaceCovariance
from fisherscope.generalization.laplace.linearized import UncertainLogits, UncertainLogRates
from fisherscope.generalization.laplace.normal_lognormal import UncertainVariances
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


def output_posterior(
    source: Source,
    covariance: LaplaceCovariance,
    *,
    noise: float,
    precisions: np.ndarray,
    seed: int,
    origin: Origin,
    warnings: tuple[str, ...],
) -> Posterior:
    """Return the posterior over the distributions of the outputs at the source's inputs.

    `noise` multiplies both Σ and a Gaussian's variance, and `precisions` divide the latter.
    """
    unit = unit_family(source.family)
    name = unit.name
    if name not in _SCALES:
        raise UnsupportedError(
            f"A Laplace posterior cannot predict for the family {name!r}, though it has a mean "
            "and a covariance. It predicts classes, Gaussians and Poisson counts."
        )
    scale, tensor = _SCALES[name], partial(torch.tensor, device=origin.device)
    means, covariances = _moments(source, name, covariance)
    covariances *= noise
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    if scale == "means" or (scale == "pairs" and not variances[..., 1].any()):
        known = (
            np.full(means.shape[:-1], unit.sd**2)
            if isinstance(unit, Gaussian)
            else np.exp(means[..., 1])
        )
        known = (known.T * noise / precisions).T
        parts = map(tensor, (means[..., 0], variances[..., 0] / known, np.sqrt(known)))
        return UncertainMean(*parts)._reported(origin, warnings)
    # Logits are centred, so that of two classes each has a quarter of their gap's variance.
    spreads = np.sqrt(4 * variances.max(axis=-1) if scale == "logits" else variances[..., -1])
    if wide := int((spreads > _WIDE).sum()):
        warnings += (
            f"At {wide:,} of {spreads.size:,} predictions the outputs are very uncertain (standard "
            f"deviation up to {spreads.max():.3g}), as near separation or under a weak prior. The "
            "Laplace approximation is unreliable there: use fs.posteriors.Sampled.",
        )
    if scale == "log rates":
        return UncertainLogRates(means[..., 0], variances[..., 0])._reported(origin, warnings)
    if scale == "pairs":
        return UncertainVariances(tensor(means), tensor(covariances))._reported(origin, warnings)
    return UncertainLogits(means, covariances, seed)._reported(origin, warnings)


def require_determined(source: Source, free: FreeDirections) -> None:
    """Refuse inputs at which a prediction depends on a free combination of the parameters."""
    name = unit_family(source.family).name
    for _, _, jacobians in _linearised(source, name) if name in _SCALES else ():
        free.check(jacobians, centred=_SCALES[name] == "logits")


def _layout(source: Source, name: str) -> tuple[int, int, int, int]:
    """Return the positions, the width, the distributions in that width, and the outputs of each."""
    positions, width = next(source.output_batches(source.current())).outputs.shape[-2:]
    used = width - isinstance(source.family, Weighted)
    k = used if name in ("categorical", "probabilities") else 1 + (_SCALES[name] == "pairs")
    return positions, width, used // k, k


def _linearised(source: Source, name: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a number of inputs, their outputs (predictions, k) and derivatives with an axis d."""
    positions, width, count, k = _layout(source, name)

    def by_prediction(values: torch.Tensor) -> np.ndarray:
        if values.shape[1] != positions * width:
            raise InputError("The outputs change shape between batches. Predict each apart.")
        kept = values.cpu().numpy().reshape(len(values) * positions, width, -1)[:, : count * k]
        # Several pairs have all their means first.
        return kept.reshape(len(kept), k, count, -1).swapaxes(1, 2).reshape(-1, k, kept.shape[2])

    for batch in source.output_jacobians():
        values, jacobians = _on_natural_scale(name, *map(by_prediction, batch))
        yield len(batch[0]), values[..., 0], jacobians


def _moments(
    source: Source, name: str, covariance: LaplaceCovariance
) -> tuple[np.ndarray, np.ndarray]:
    """Return means (*predictions, k) and covariances, for the k outputs of one distribution."""
    positions, _, count, k = _layout(source, name)
    shape = [source.inputs, *(size for size in (positions, count) if size > 1)]
    require_memory(
        48 * math.prod(shape) * k**2,
        job=f"The covariance of {k:,} outputs at {source.inputs:,} inputs",
        remedy="Predict at fewer inputs at a time.",
    )
    centred = _SCALES[name] == "logits"
    means, covariances = [], []
    with task("Linearising", source.inputs) as advance:
        for inputs, values, jacobians in _linearised(source, name):
            if covariance.free is not None:
                covariance.free.check(jacobians, centred=centred)
            means.append(values)
            covariances.append(covariance.products(jacobians, centred=centred))
            advance(inputs)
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

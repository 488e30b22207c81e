"""The Gaussian over a model's outputs that a Laplace posterior implies at each input."""

import numpy as np
import torch
from torch import Tensor

from fisherscope.adapters.glm_families import Weighted
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.execution.progress import task
from fisherscope.families import Bernoulli, Categorical, Family, Gaussian, Poisson, Probabilities
from fisherscope.fisher.autograd.inspection import plain_outputs
from fisherscope.fisher.autograd.module_source import ModuleSource
from fisherscope.fisher.automatic import AutomaticEngine
from fisherscope.fisher.jacobian import family_of, output_jacobians
from fisherscope.generalization.laplace.linearized import (
    UncertainLogits,
    UncertainLogRates,
    UncertainMeans,
)
from fisherscope.generalization.laplace.parameter_spread import Spread
from fisherscope.generalization.posterior import Posterior
from fisherscope.numerics.real_arrays import Origin

# Beyond this standard deviation of a logit or a log rate, a quadratic log likelihood is a poor fit.
_WIDE = 2.0


def unit_family(engine: AutomaticEngine) -> Family:
    """Return the family of one observation, whatever weights the rows have."""
    family = family_of(engine)
    return family.unit if isinstance(family, Weighted) else family


def outputs_of(engine: AutomaticEngine, *, first_only: bool = False) -> Tensor:
    """Return the outputs at every input or at the first, shape (inputs, positions, k)."""
    source = engine.source
    assert isinstance(source, ModuleSource)
    batches = [next(source.batches()).take(slice(1))] if first_only else list(source.batches(4096))
    return torch.cat(plain_outputs(source.model, source.measurement, batches)).double().cpu()


def output_posterior(
    engine: AutomaticEngine,
    spread: Spread,
    *,
    noise: float | None,
    seed: int,
    origin: Origin,
    warnings: tuple[str, ...],
) -> Posterior:
    """Return the posterior over the distributions of the outputs at the engine's inputs."""
    family = unit_family(engine)
    if not isinstance(family, Categorical | Probabilities | Bernoulli | Gaussian | Poisson):
        raise UnsupportedError(
            f"A Laplace posterior cannot predict for the family {family.name!r}, though it has a "
            "mean and a covariance. It predicts for categorical, bernoulli, probabilities, "
            "gaussian and poisson."
        )
    means, covariances = _moments(engine, family, spread)
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)
    if isinstance(family, Gaussian):
        assert noise is not None
        return UncertainMeans(
            means[..., 0], variances[..., 0], noise=noise, origin=origin, warnings=warnings
        )
    # Logits are centred, so that of two classes each has a quarter of their gap's variance.
    spreads = np.sqrt(variances.max(axis=-1)) * (1 if isinstance(family, Poisson) else 2)
    if wide := int((spreads > _WIDE).sum()):
        warnings += (
            f"At {wide:,} of {spreads.size:,} predictions the outputs are very uncertain (standard "
            f"deviation up to {spreads.max():.3g}), as near separation or under a weak prior. The "
            "Laplace approximation is unreliable there.",
        )
    if isinstance(family, Poisson):
        return UncertainLogRates(means[..., 0], variances[..., 0], origin=origin, warnings=warnings)
    return UncertainLogits(means, covariances, seed=seed, origin=origin, warnings=warnings)


def _moments(
    engine: AutomaticEngine, family: Family, spread: Spread
) -> tuple[np.ndarray, np.ndarray]:
    """Return means (*predictions, k) and covariances; k is the number of classes, or else 1."""
    _, positions, width = outputs_of(engine, first_only=True).shape
    k = 1 if isinstance(family_of(engine), Weighted) else width
    joint = k > 1 and isinstance(family, Categorical | Probabilities)
    means, covariances = [], []
    with task("Linearising", engine.inputs) as advance:
        for outputs, derivatives in output_jacobians(engine):
            if outputs.shape[1] != positions * width:
                raise InputError("The outputs change shape between batches. Predict each apart.")
            values = outputs.cpu().numpy().reshape(-1, width)[:, :k]
            jacobians = derivatives.cpu().numpy().reshape(-1, width, engine.d)[:, :k]
            if not joint:
                values, jacobians = values.reshape(-1, 1), jacobians.reshape(-1, 1, engine.d)
            values, jacobians = _on_natural_scale(family, values, jacobians)
            means.append(values)
            covariances.append(spread.pushed(jacobians))
            advance(len(outputs))
    shape = [engine.inputs, *(size for size in (positions, 1 if joint else k) if size > 1)]
    classes = means[0].shape[1]
    return (
        np.concatenate(means).reshape(*shape, classes),
        np.concatenate(covariances).reshape(*shape, classes, classes),
    )


def _on_natural_scale(
    family: Family, values: np.ndarray, jacobians: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return means and log rates as they are, and any classes as logits with centred slopes."""
    if isinstance(family, Probabilities):
        if values.shape[1] == 1:
            values, jacobians = np.hstack([1 - values, values]), np.hstack([-jacobians, jacobians])
        with np.errstate(all="ignore"):
            values, jacobians = np.log(values), jacobians / values[..., None]
    elif isinstance(family, Bernoulli):
        values, jacobians = (np.hstack([np.zeros_like(v), v]) for v in (values, jacobians))
    if not (np.isfinite(values).all() and np.isfinite(jacobians).all()):
        raise InputError(
            "An output or its derivative is not finite at some input, as for a probability of "
            "exactly 0, so it cannot be linearised. Return finite logits."
        )
    if values.shape[1] > 1:
        jacobians = jacobians - jacobians.mean(axis=1, keepdims=True)
    return values, jacobians

"""Draws from a model's posterior until its predictions settle."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import special
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import counted
from fisherscope.divergences.finite import Finite
from fisherscope.divergences.integrals import law_divergence
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw
from fisherscope.divergences.outputs import family_law
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.sampled.density import ModelDensity, Outputs
from fisherscope.numerics.autocorrelation import chain_error
from fisherscope.numerics.hamiltonian import Sampler
from fisherscope.numerics.search import descend

# The most steps towards the mode, and the transitions of warm-up.
_CLIMB, _WARM_UP = 50, 80
# In all, and in each chain.
_FEWEST_DRAWS, _SHORTEST = 400, 40
# The inputs whose predictions are watched, and the outputs that are held at once.
_WATCHED, _OUTPUTS_AT_ONCE = 256, 2**22
# The chains run until the first holds for every watched prediction. Past the second they disagree.
_SETTLED, _DISAGREEING = 1.05, 1.1
_FEWEST_EFFECTIVE = 50
# How often the step is halved, and the draws dropped, on meeting a divergence.
_RETRIES = 3
_SMALL = 50_000


@dataclass(frozen=True, eq=False)
class ParameterDraws:
    """Draws, and what the predictions at the training inputs say about them.

    Attributes:
        thetas: Shape (chains, draws, d).
        noises: The factor on the noise variance, shape (chains, draws).
        r_hat, effective_draws: The worst among the watched predictions.
        relative_error: The standard error of the δ-error at δ = ½, over its value.
        unreliable: Whether the draws may not represent the posterior.
    """

    thetas: Tensor
    noises: Tensor
    r_hat: float
    effective_draws: float
    relative_error: float
    divergences: int
    evaluations: int
    warnings: tuple[str, ...]
    unreliable: bool


def usual_chains(engine: Engine) -> int:
    """Return 4, or 16 for a model so small that a call costs the same for any batch of draws."""
    return 16 if engine.rows * engine.d <= _SMALL and engine.differentiable else 4


def sample(
    density: ModelDensity,
    chains: int,
    random: np.random.Generator,
    *,
    tolerance: float,
    max_evaluations: int,
) -> ParameterDraws:
    """Run until the predictions agree and their δ-error is known to `tolerance`, or the limit."""
    d, rank = density.covariance.d, density.covariance.rank
    first = max(_FEWEST_DRAWS // chains, _SHORTEST)
    _require_room(chains * first, d)
    with density.source.opened() as model:
        if not rank or not np.isfinite(np.column_stack(density(model, np.zeros((1, rank))))).all():
            raise InputError(
                "The log posterior or its gradient is not finite at the model's parameters, or "
                "does not depend on them. Fit the model to X and y first."
            )
        density, steps = _at_the_mode(density, model, min(_CLIMB, max_evaluations // 10))
        sampler = Sampler(partial(density, model), (chains, rank), random)
        sampler.evaluations += steps
        with task("Warming up", _WARM_UP) as advance:
            sampler.warm_up(_WARM_UP, max_evaluations / 3, advance)
        rounds: list[tuple[Tensor, ...]] = []
        count, retries = first, _RETRIES
        while True:
            with task("Sampling", count) as advance:
                # However little work is left, the error of a mean needs a few draws.
                few = sampler.draw(4, advance=advance)
                more = sampler.draw(count - 4, max_evaluations - sampler.evaluations, advance)
            spare = 2 * sampler.evaluations < max_evaluations
            if sampler.divergences and retries and spare:
                sampler.step, sampler.divergences = sampler.step / 2, 0
                rounds, count, retries = [], first, retries - 1
                continue
            rounds.append(_watched(density, model, np.hstack([few, more]), random))
            thetas, noises, outputs = (torch.cat(part, dim=1) for part in zip(*rounds, strict=True))
            r_hat, effective, error = _diagnosis(density.source, outputs, noises)
            mixed = r_hat <= _SETTLED and effective >= _FEWEST_EFFECTIVE
            if (mixed and error <= tolerance) or sampler.evaluations >= max_evaluations:
                break
            growth = 1.1 * (error / tolerance) ** 2 - 1 if mixed else 0.5
            count = max(20, math.ceil(thetas.shape[1] * min(growth, 2)))
            _require_room(chains * (thetas.shape[1] + count), d)
    warnings = doubts(r_hat, effective, "the training inputs")
    if sampler.divergences:
        warnings.append(
            f"{counted(sampler.divergences, 'transition')} of {noises.numel():,} diverged, so the "
            "draws may miss a part of the posterior. Raise prior_precision, or standardise X."
        )
    unreliable = bool(warnings)
    if not unreliable and error > tolerance:
        warnings.append(
            f"Sampling stopped at max_evaluations={max_evaluations:,}, with the δ-error known to "
            f"{error:.1%}. Raise it to reach tolerance={tolerance:g}."
        )
    work = (sampler.divergences, sampler.evaluations)
    return ParameterDraws(
        thetas, noises, r_hat, effective, error, *work, tuple(warnings), unreliable
    )


def predicted_law(source: Source, outputs: Tensor, noises: Tensor) -> Law:
    """Return the law at outputs (chains, draws, inputs, positions, k), with each draw's noise."""
    law = family_law(source.family, outputs.squeeze(3))
    if isinstance(law, NormalLaw):
        factors = noises.sqrt().reshape(*noises.shape, *[1] * (len(law.shape) - 2))
        return NormalLaw(law.location, law.scale * factors)
    return law


def agreement(law: Law) -> tuple[float, float]:
    """Return the worst R-hat and effective size of some predictions, batch (chains, draws, ...)."""
    law = law.reshaped((*law.shape[:2], -1))
    law = law.mapped(lambda tensor, _: tensor[:, :, :: -(-tensor.shape[2] // _WATCHED)])
    if isinstance(law, Finite):
        logs = law.logs()
        likeliest = logs.exp().mean(dim=(0, 1), keepdim=True).argmax(-1, keepdim=True)
        return _agreement(logs.take_along_dim(likeliest, -1))
    return _agreement(torch.stack([tensor for tensor, _ in law.tensors()], dim=-1))


def doubts(r_hat: float, effective: float, inputs: str) -> list[str]:
    """Return a warning if the chains cannot be trusted about the predictions at some inputs."""
    if r_hat > _DISAGREEING:
        problem = f"disagree about the predictions at {inputs} (R-hat is {r_hat:.2f})"
    elif effective < _FEWEST_EFFECTIVE:
        problem = f"are worth only {effective:.0f} independent draws at {inputs}"
    else:
        return []
    return [
        f"The chains {problem}, so no standard error holds. Raise max_evaluations or "
        "prior_precision, or sample fewer parameters with params=."
    ]


def _at_the_mode(density: ModelDensity, model: Outputs, steps: int) -> tuple[ModelDensity, int]:
    """Return the density about its mode, and the work. Chains would be slow to fall from far."""

    def objective(normals: np.ndarray) -> tuple[float, np.ndarray]:
        logs, gradients = density(model, normals[None])
        return -float(logs[0]), -gradients[0]

    rank = density.covariance.rank
    found = descend(objective, np.zeros(rank), tolerance=rank**-0.5, max_steps=steps)
    return replace(density, mean=density.thetas(found.point[None])[0]), found.steps


def _agreement(series: Tensor) -> tuple[float, float]:
    """Use normal scores of the ranks, so that a heavy tail neither hides nor fakes a gap."""
    flat = series.flatten(0, 1).flatten(1).T.contiguous()
    ordered = flat.sort().values
    ranks = (torch.searchsorted(ordered, flat) + torch.searchsorted(ordered, flat, right=True)) / 2
    scores = special.ndtri((ranks.numpy() + 1 / 8) / (flat.shape[1] + 1 / 4))
    found = chain_error(torch.from_numpy(scores.T.reshape(*series.shape[:2], -1)).double())
    return float(found.r_hat.max()), float(found.effective_draws.min())


def _watched(
    density: ModelDensity, model: Outputs, normals: np.ndarray, random: np.random.Generator
) -> tuple[Tensor, ...]:
    """Return θ, the noise and the outputs at a few inputs, each with axes (chains, draws, ...)."""
    parts = []
    thetas = torch.from_numpy(density.thetas(normals.reshape(-1, normals.shape[2])))
    each = model(thetas[:1])[0]
    step = -(-len(each) * each.shape[1] // _WATCHED)
    for some in thetas.split(max(1, _OUTPUTS_AT_ONCE // each.numel())):
        outputs = model(some)
        watched = outputs.flatten(1, 2)[:, ::step, None].clone()
        parts.append((some, density.noises(some, outputs, random), watched))
    return tuple(
        torch.cat(part).unflatten(0, normals.shape[:2]) for part in zip(*parts, strict=True)
    )


def _diagnosis(source: Source, outputs: Tensor, noises: Tensor) -> tuple[float, float, float]:
    """Return R-hat, the effective number of draws, and the relative error of the δ-error."""
    try:
        law = predicted_law(source, outputs, noises)
    except UnsupportedError:
        # With no δ-estimate, the outputs' variances take the place of the error.
        spreads = outputs.std(dim=(0, 1))
        errors = ((outputs - outputs.mean(dim=(0, 1))) / spreads.where(spreads > 0, 1)).square()
        r_hat, effective = _agreement(outputs)
    else:
        errors = law_divergence(law, _centre(law), 0.5)
        r_hat, effective = agreement(law)
    series = errors.flatten(2).mean(2)
    error = chain_error(series)
    relative = float(error.standard_error / series.mean()) if series.any() else 0.0
    return max(r_hat, float(error.r_hat)), effective, relative


def _centre(law: Law) -> Law:
    """Return a law near the estimate at δ = ½, which has closed-form errors where that has none."""
    if isinstance(law, Finite):
        squares = law.measure().sqrt().mean(dim=(0, 1)).square()
        return Finite(squares / squares.sum(-1, keepdim=True))
    assert isinstance(law, NormalLaw | PoissonLaw)
    return law.expanded(law.shape).mapped(lambda tensor, _: tensor.flatten(0, 1).median(0).values)


def _require_room(draws: int, d: int) -> None:
    require_memory(
        40 * draws * d,
        job=f"Holding {draws:,} draws of {d:,} parameters",
        remedy="Sample fewer parameters with params=, or raise tolerance.",
    )

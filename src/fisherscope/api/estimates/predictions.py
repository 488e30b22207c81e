"""Checks of a posterior, and of a prediction that is to be scored against one."""

from typing import Any

import torch

from fisherscope.api.estimates.density import Density
from fisherscope.api.estimates.estimate_result import Estimate
from fisherscope.core.errors import InputError
from fisherscope.divergences.distributions import converted, is_distribution
from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law
from fisherscope.generalization.posterior import (
    ConditionalPosterior,
    Measure,
    Posterior,
    log_measure,
    normalised,
)
from fisherscope.numerics.real_arrays import Origin, as_float64, check_measure, real_array

# Six printed digits, or float32, leave a sum this far from 1.
_SUM_TOLERANCE = 1e-5
_HOW_TO_PREDICT = {
    "2 outcomes": ": a success probability s is [1 - s, s]",
    "the real line": ", such as scipy.stats.norm(mean, sd)",
    "the counts": ", such as scipy.stats.poisson(rate)",
}


def as_posterior(posterior: Any, X: Any = None) -> Posterior:
    """Return the posterior over predictions, at X if it is one over a model's parameters."""
    if isinstance(posterior, Posterior):
        return posterior
    if not isinstance(posterior, ConditionalPosterior):
        raise InputError(
            f"The posterior is a {type(posterior).__name__}. Wrap draws in fs.Ensemble(draws, "
            "draw_axis=...), or use a class of fs.posteriors."
        )
    if X is None:
        raise InputError(
            f"A {type(posterior).__name__} predicts only at given inputs. Pass "
            "posterior.predict(X)."
        )
    return posterior.predict(X)


def as_prediction(name: str, q: Any) -> tuple[Measure, Origin]:
    """Return an array, a distribution object, an estimate or its measure as a `Measure`."""
    if isinstance(q, Estimate):
        return normalised(q._average), q._origin
    if isinstance(q, Density):
        return q._measure, q._origin
    if isinstance(q, torch.nn.Module) or hasattr(q, "predict"):
        raise InputError(
            f"{name} is a model. Pass its predictions at the posterior's inputs, such as "
            "model(X).softmax(-1)."
        )
    law: Law
    if is_distribution(q):
        given = converted(name, q)
        if given.placement:
            raise InputError(f"{name} is moved off its usual support. Drop its shift or labels.")
        law, origin = given.law, given.origin
    else:
        array = real_array(name, q)
        if array.ndim == 0 or 0 in array.shape:
            raise InputError(
                f"{name} has shape {tuple(array.shape)}. Pass one probability an outcome, or a "
                "distribution."
            )
        check_measure(name, array, remedy="For logits, pass their softmax.")
        law, origin = Finite(as_float64(array)), Origin.of(array)
    return Measure(law, torch.zeros((), dtype=torch.float64, device=origin.device)), origin


def check_comparable(name: str, law: Law, support: str, shape: tuple[int, ...]) -> None:
    """Refuse a prediction for other outcomes or other inputs than the posterior's."""
    if law.support != support:
        raise InputError(
            f"{name} lives on {law.support}, and the posterior on {support}. Pass a prediction "
            f"with the same support{_HOW_TO_PREDICT.get(support, '')}."
        )
    pairs = zip(reversed(law.shape), reversed(shape), strict=False)
    if len(law.shape) > len(shape) or any(own not in (1, other) for own, other in pairs):
        raise InputError(
            f"{name} predicts for inputs of shape {law.shape}, and the posterior for {shape}. "
            "Pass one prediction an input, or one for all."
        )


def check_normalised(
    name: str,
    q: Measure,
    origin: Origin,
    remedy: str = "Normalise it, or pass normalized=False to score a positive measure.",
) -> None:
    masses = q.log_mass.detach().exp()
    if isinstance(q.law, Finite) and q.law.form in (Form.MEASURE, Form.LOG_MEASURE):
        masses = log_measure(q).detach().logsumexp(-1).exp()
    worst = float(masses.flatten()[(masses - 1).abs().argmax()])
    if abs(worst - 1) > max(_SUM_TOLERANCE, 2 * torch.finfo(origin.dtype or torch.float64).eps):
        raise InputError(f"{name} has mass {worst:.6g}, so it is not a distribution. {remedy}")

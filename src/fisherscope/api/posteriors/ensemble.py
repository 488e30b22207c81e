"""A posterior given as draws."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.adapters.arviz import arviz_draws
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of, real_number
from fisherscope.core.errors import InputError, Keyword, UnsupportedError
from fisherscope.divergences.distributions import check_form, checked, converted, is_distribution
from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw
from fisherscope.divergences.outputs import FAMILY_NAMES, FINITE_FORMS, USES_LAST_AXIS, output_law
from fisherscope.execution.memory import require_memory
from fisherscope.generalization.draws.law_draws import LawDraws
from fisherscope.generalization.draws.measure_draws import MeasureDraws
from fisherscope.generalization.draws.weights import Weights
from fisherscope.generalization.model_runner import origin_of_inputs, stacked_predictions
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics.autocorrelation import FEWEST_DRAWS
from fisherscope.numerics.real_arrays import (
    Array,
    Origin,
    as_float64,
    check_measure,
    extremes,
    finite_tensor,
    real_array,
)

_NAME = "The ensemble"
Axes = tuple[Any, Any]  # The chain axis, or None, and the draw axis.


class Ensemble(Posterior):
    """The predictions of several models, or of a posterior's draws.

    Every axis that is not named and does not hold the outcomes runs over inputs. An array of
    probabilities is neither copied nor converted, so do not change it afterwards.

    Args:
        probabilities: Probabilities or positive measures, with outcomes on the last axis, unless
            `family` says otherwise. Or one `torch.distributions` or `scipy.stats` object with
            the draws in its batch: categorical, Bernoulli, normal or Poisson.
        draw_axis: The axis of the draws. It is required, and never guessed.
        chain_axis: The axis of the Markov chains. With it, results carry a standard error that
            allows for autocorrelation; without it, they are exact for this fixed ensemble.
        weights: One for each draw, shape (draws,) or (chains, draws). They are divided by their
            sum.
        family: What the array holds. Along the last axis: "probabilities", "log_probabilities",
            "categorical" (logits) or "gaussian_logvar" (a mean and a log variance). In each
            entry: "bernoulli" (a logit), "bernoulli_probabilities", "gaussian" (a mean),
            "poisson" (a log rate) or "poisson_rates".
        sd: For "gaussian", the standard deviation: a number, or an array with the means' axes.

    Examples:
        >>> import fisherscope as fs
        >>> members = fs.Ensemble([[0.9, 0.1], [0.5, 0.5]], draw_axis=0)
        >>> fs.delta_estimate(members, delta=0).distribution
        array([0.75, 0.25])
    """

    def __init__(
        self,
        probabilities: Any,
        *,
        draw_axis: int | None = None,
        chain_axis: int | None = None,
        weights: Any = None,
        family: str | None = None,
        sd: Any = None,
    ) -> None:
        self._draws, self._origin, self._warnings = _draws_posterior(
            probabilities, (chain_axis, draw_axis), weights, family, sd
        )

    @classmethod
    @verb()
    def from_models(
        cls, models: Iterable[Any], X: Any, *, family: Any = None, weights: Any = None
    ) -> "Ensemble":
        """Return the predictions of torch models at the inputs X. The models are left as found.

        Args:
            models: `torch.nn.Module`s, which are run in eval mode.
            X: An array, a tensor, a tuple or dict of them, an unshuffled `DataLoader`, or None.
            family: What their outputs mean, unless they return a distribution.
            weights: One for each model.
        """
        ensemble = cls.__new__(cls)
        law, ensemble._warnings = stacked_predictions(models, X, family)
        if isinstance(law, Finite) and law.form is Form.SUCCESS_LOGIT:
            ensemble._warnings += _doubts(law.values, "bernoulli", "probabilities")
        ensemble._draws = _law_posterior(law, (None, 0), weights)
        ensemble._origin = origin_of_inputs(X, law)
        return ensemble

    @classmethod
    def from_arviz(
        cls,
        data: Any,
        variable: str | None = None,
        *,
        family: str | None = None,
        sd: Any = None,
        group: str = "posterior",
    ) -> "Ensemble":
        """Return the Markov chains of one variable of an ArviZ `DataTree`, or of a `Dataset`.

        The dimensions "chain" and "draw" are found by name, and the others keep their order.

        Args:
            data: The output of a sampler.
            variable: The name of the variable that holds the predictions.
            family: As for `Ensemble`. By default a scalar variable is a probability of success.
            sd: For "gaussian": a number, or the name of another variable.
            group: The group that holds them.
        """
        draws, sd, warnings = arviz_draws(data, variable, sd, group)
        family = scalar_family(family, draws.ndim - 2)
        ensemble = cls(draws, chain_axis=0, draw_axis=1, family=family, sd=sd)
        ensemble._warnings += tuple(f"The ensemble: {warning}" for warning in warnings)
        return ensemble

    @classmethod
    def _of_chains(cls, law: Law) -> "Ensemble":
        """Return the draws of a checked law, whose batch is (chains, draws, ...)."""
        ensemble = cls.__new__(cls)
        ensemble._draws = _law_posterior(law, (0, 1), None)
        return ensemble

    def __repr__(self) -> str:
        weights = self._draws.weights
        chains = f", chains={weights.chains}" if weights.chains else ""
        return f"Ensemble(draws={len(weights.values)}{chains}, shape={self._draws.shape})"

    def _average(self, delta: float) -> Measure:
        return self._draws._average(delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return self._draws._spread(average, delta)

    def _draw_errors(self, q: Measure, delta: float) -> Tensor | None:
        return self._draws._draw_errors(q, delta)

    def _estimate_error(self, average: Measure, delta: float) -> Tensor | None:
        return self._draws._estimate_error(average, delta)


def _draws_posterior(
    draws: Any, axes: Axes, weights: Any, family: Any, sd: Any
) -> tuple[MeasureDraws | LawDraws, Origin, tuple[str, ...]]:
    """Return the posterior that `Ensemble`'s arguments describe, their origin, and warnings."""
    family = None if family is None else one_of("family", family, FAMILY_NAMES)
    if (sd is not None) != (family == "gaussian"):
        raise InputError(
            'The family "gaussian" holds means, and their spread is ', Keyword("sd"), ". Pass both."
        )
    if is_distribution(draws):
        given = converted(_NAME, draws)
        if family is not None or given.placement:
            raise InputError("A distribution object takes no family=, shift or labels. Drop them.")
        return _law_posterior(given.law, axes, weights), Origin.of(given.origin, weights), ()

    family = family or "probabilities"
    array = real_array(_NAME, draws)
    origin = Origin.of(array, weights, sd)
    order = _axis_order(axes, tuple(array.shape), family in USES_LAST_AXIS)
    if family in FINITE_FORMS:
        array = _leading(array if family in USES_LAST_AXIS else array[..., None], order)
        _check_entries(array, family)
        kept = _weights(weights, array.shape[:2], len(order) == 2, origin.device)
        return MeasureDraws(array, FINITE_FORMS[family], kept), origin, _doubts(array, family)

    require_memory(
        32 * math.prod(array.shape),
        job=f"Holding draws of shape {tuple(array.shape)} in float64",
        remedy="Thin the draws, or pass fewer inputs at a time.",
        device=origin.device,
    )
    spread = None if sd is None else _spread(sd, tuple(array.shape)).to(origin.device)
    law = checked("the ensemble", output_law(as_float64(array, origin.device), family, spread))
    counted = (order[0] if len(order) == 2 else None, order[-1])
    return _law_posterior(law, counted, weights), origin, ()


def _law_posterior(law: Law, axes: Axes, weights: Any) -> MeasureDraws | LawDraws:
    """Return the posterior whose draws lie along these axes of a law's batch."""
    order = _axis_order(axes, law.shape, False)
    arranged = law.expanded(law.shape).mapped(lambda tensor, _: _leading(tensor, order))
    device = law.tensors()[0][0].device
    kept = _weights(weights, arranged.shape[:2], len(order) == 2, device)
    if isinstance(arranged, Finite):
        return MeasureDraws(arranged.values, arranged.form, kept)
    if not isinstance(arranged, NormalLaw | PoissonLaw):
        raise UnsupportedError(
            f"An ensemble of {law.name} distributions is not supported. Pass categorical, "
            "Bernoulli, normal or Poisson ones."
        )
    return LawDraws(arranged.mapped(lambda tensor, _: tensor.flatten(0, 1).movedim(0, -1)), kept)


def scalar_family(family: str | None, other_axes: int) -> str | None:
    """Read one probability a draw as that of success, as a model's single output is read."""
    alone = other_axes == 0 and family in (None, "probabilities")
    return "bernoulli_probabilities" if alone else family


def _check_entries(array: Array, family: str) -> None:
    least = extremes(array)[0] if family.endswith("probabilities") else 0
    if least < 0 and family != "log_probabilities":
        raise InputError(
            f"{_NAME} has a negative entry, {least:g}, but probabilities and measures have none. "
            f"Say which of {', '.join(FAMILY_NAMES)} it holds, with ",
            Keyword("family"),
        )
    check_form(_NAME, array, FINITE_FORMS[family])


def _spread(sd: Any, shape: tuple[int, ...]) -> Tensor:
    spread = finite_tensor("sd", sd, positive=True)
    fits = all(own in (1, other) for own, other in zip(spread.shape, shape, strict=False))
    if spread.ndim not in (0, len(shape)) or not fits:
        raise InputError(
            f"sd has shape {tuple(spread.shape)} and the means {shape}. Pass one number, or give "
            "sd every axis of the means, with length 1 where it is shared."
        )
    return spread


def _axis_order(axes: Axes, shape: tuple[int, ...], has_outcomes: bool) -> list[int]:
    """Return the chain axis, if there is one, and the draw axis, counted from the front."""
    if axes[1] is None:
        raise InputError(
            f"The draws have shape {shape}, and their draw axis is never guessed. Pass "
            "draw_axis=, and for Markov chains also chain_axis=."
        )
    if 0 in shape:
        raise InputError(f"The draws have shape {shape}, which is empty. Pass at least one.")
    order = []
    for name, axis in zip(("chain_axis", "draw_axis"), axes, strict=True):
        if axis is None:
            continue
        if real_number(name, axis) not in range(-len(shape), len(shape)):
            raise InputError(
                Keyword(name, axis), f" is not an axis of shape {shape}. Count from 0."
            )
        order.append(int(axis) % len(shape))
        if has_outcomes and order[-1] == len(shape) - 1:
            raise InputError(
                Keyword(name, axis),
                f" is the last axis of shape {shape}, which holds the outcomes. Move the outcomes "
                "there or, if each entry is a probability of success, pass ",
                Keyword("family", '"bernoulli_probabilities"'),
            )
    if len(set(order)) < len(order):
        raise InputError("chain_axis and draw_axis are the same axis. Give each its own.")
    return order


def _leading(array: Any, order: list[int]) -> Any:
    """Return a view of shape (chains, draws, ...)."""
    move: Any = torch.movedim if isinstance(array, Tensor) else np.moveaxis
    moved = move(array, order, list(range(len(order))))
    return moved if len(order) == 2 else moved[None]


def _weights(given: Any, shape: tuple[int, ...], chained: bool, device: torch.device) -> Weights:
    chains, draws = shape
    if chained and draws < FEWEST_DRAWS:
        raise InputError(
            f"Each chain has {draws} draws, too few for a Monte Carlo error. Pass at least "
            f"{FEWEST_DRAWS}, and check that chain_axis and draw_axis are not swapped."
        )
    expected = (chains, draws) if chained else (draws,)
    values = as_float64(
        np.ones(expected) if given is None else real_array("weights", given), device
    )
    if values.shape != expected:
        raise InputError(
            f"weights has shape {tuple(values.shape)}. Pass one weight a draw, shape {expected}."
        )
    least, greatest = extremes(values)
    if least < 0:
        raise InputError(f"weights has a negative entry, {least:g}. Pass weights of 0 or more.")
    check_measure("weights", values)
    if greatest == 0:
        raise InputError("weights are all zero. Give some draw a positive weight.")
    values = values.flatten() / greatest
    return Weights(values / values.sum(), chains if chained else None)


def _doubts(array: Array, family: str, right: str | None = None) -> tuple[str, ...]:
    """Return a warning if the values look like those of another family, which `right` names."""
    if family == "probabilities" and array.shape[-1] == 1:
        return (
            "The last axis has one outcome, so every estimate gives it probability 1. For "
            'probabilities of success, use the family "bernoulli_probabilities".',
        )
    if family not in ("categorical", "bernoulli"):
        return ()
    least, greatest = extremes(array)
    if not 0 <= least < greatest <= 1:
        return ()
    right = right or ("probabilities" if family == "categorical" else "bernoulli_probabilities")
    return (
        f'The family "{family}" means logits, but every value lies between 0 and 1. If they are '
        f'probabilities, this result is wrong: use the family "{right}".',
    )

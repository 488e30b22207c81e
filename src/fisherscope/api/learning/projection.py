"""The best member of a restricted model."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fisherscope.api.estimates.estimate import GeneralizationError, error_split
from fisherscope.api.estimates.estimate_result import Estimate
from fisherscope.api.estimates.model_outputs import ModelRunner
from fisherscope.api.estimates.predictions import as_posterior, check_comparable
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number, whole_number
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.laws import Law
from fisherscope.generalization.learning.flat_families import Search, named_projection
from fisherscope.generalization.learning.projection import fit
from fisherscope.generalization.learning.target import ProjectionTarget
from fisherscope.generalization.posterior import Measure, delta_average
from fisherscope.models.forward import as_module, evaluating
from fisherscope.models.parameters import select_parameters
from fisherscope.numerics.real_arrays import Origin
from fisherscope.numerics.search import Descent
from fisherscope.render.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Projection(Result):
    """The best member found, and the error that remains.

    Attributes:
        model: A fitted copy of the torch model, in eval mode, or None for a model given by name.
        distribution: Its prediction at each input, in the form of `Estimate.distribution`.
        error: Its generalisation error.
        converged: Whether it has a closed form, or its gradient is within `max_gradient`.
        steps: The number of passes over the inputs; 0 for a closed form.
        gradient: The largest entry of the gradient of the excess error.
        warnings: What to know before trusting it.
    """

    model: Any
    distribution: Any
    error: GeneralizationError
    converged: bool
    steps: int
    gradient: float
    warnings: tuple[str, ...]

    @property
    def total(self) -> Any:
        """`irreducible + excess`, in nats."""
        return self.error.total

    @property
    def irreducible(self) -> Any:
        """The error of the δ-estimate, which no model avoids."""
        return self.error.irreducible

    @property
    def excess(self) -> Any:
        """What keeping to this model adds."""
        return self.error.excess

    def _fields(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("converged", "steps", "gradient", "warnings")}
        return self.error._fields() | own

    def _summary(self) -> Summary:
        note = "The projection has a closed form."
        if self.steps:
            state = "Converged" if self.converged else "Stopped"
            note = f"{state} after {self.steps:,} steps, with a gradient of {self.gradient:.2g}."
        summary = self.error._summary()
        title = summary.title.replace("Generalisation error", "Error of the projection")
        return replace(summary, title=title, notes=[note], warnings=self.warnings)


@verb()
@torch.inference_mode(False)
def project(
    posterior: Any,
    model: Any,
    X: Any = None,
    *,
    delta: float,
    family: Any = None,
    params: Any = None,
    groups: Any = None,
    levels: Any = None,
    max_gradient: float = 1e-6,
    max_steps: int = 1000,
) -> Projection:
    """Return the member q of a model that minimises D_δ(p̂, q), and so its error (Theorem 8).

    A torch model is copied, and the copy is fitted by L-BFGS from its current parameters. That
    finds a local optimum, and distils an ensemble into one network.

    Args:
        posterior: An `Ensemble` of predictions at X, or a posterior from `fs.posteriors`.
        model: A `torch.nn.Module`, or a name. "constant" is one distribution for all inputs, and
            "tied" one probability for each of the `groups`: both have a closed form for every δ.
            "independent" (with `levels`), "gaussian" and "poisson" have one at δ = 1, and are
            otherwise fitted at each input.
        X: The inputs, in the posterior's order. A `DataLoader` must not shuffle.
        delta: Any real number for which an estimate exists.
        family: What the torch model's outputs mean, unless it returns a distribution.
        params: Which of its parameters to fit; by default all that are trainable.
        groups: One label an outcome.
        levels: The number of values of each variable, if the outcomes are a flattened table.
        max_gradient: The fit has converged when no entry of its gradient is larger.
        max_steps: The most passes over the inputs.

    Examples:
        >>> import fisherscope as fs
        >>> posterior = fs.posteriors.Dirichlet([4, 3, 1])
        >>> fs.project(posterior, "tied", delta=1, groups=["a", "b", "b"]).distribution
        array([0.5 , 0.25, 0.25])
    """
    delta = real_number("delta", delta)
    max_gradient = real_number("max_gradient", max_gradient, above=0)
    max_steps = whole_number("max_steps", max_steps)
    name = model if isinstance(model, str) else None
    _check_options(name, family=family, params=params, groups=groups, levels=levels)
    posterior = as_posterior(posterior, X)
    with torch.no_grad():
        found = delta_average(posterior, delta)
    # Copies, since autograd refuses tensors that were made in inference mode.
    average = Measure(found.law.mapped(lambda t, _: t.detach().clone()), found.log_mass.detach())
    minimise = partial(fit, delta=delta, tolerance=max_gradient, max_steps=max_steps)

    fitted, descent = None, None
    warnings: list[str] = []
    if name is None:
        predictor = ModelRunner(X, family)
        fitted, law, descent = _fitted(model, params, predictor, average, delta, minimise)
        warnings += predictor.warnings
    elif isinstance(plan := named_projection(name, average, delta, groups, levels), Search):
        search, target = plan.law, ProjectionTarget(average, delta, plan.law())
        descent = minimise(plan.offsets, lambda: [target.excess(search())])
        law = search().mapped(lambda t, _: t.detach())
    else:
        law = plan

    q = Measure(law.expanded(average.law.shape), torch.zeros_like(average.log_mass))
    with torch.no_grad():
        error = error_split(posterior, average, q, delta, Origin())
    steps, gradient = (0, 0.0) if descent is None else (descent.steps, descent.gradient)
    converged = gradient <= max_gradient
    if not converged:
        warnings.append(
            f"The fit has not converged, so the excess error is only an upper bound on the "
            f"model's best. {'Raise max_steps.' if steps >= max_steps else 'No step lowers it.'}"
        )
    distribution = Estimate._of(q, delta, posterior._origin).distribution
    notes = (*error.warnings, *warnings)
    return Projection(fitted, distribution, error, converged, steps, gradient, notes)


def _check_options(name: str | None, **options: Any) -> None:
    owners = {"family": None, "params": None, "groups": "tied", "levels": "independent"}
    for option, value in options.items():
        if value is not None and owners[option] != name:
            owner = "a torch model" if owners[option] is None else f"the model {owners[option]!r}"
            raise InputError(f"{option}= applies only to {owner}. Leave it out.")


def _fitted(
    model: Any,
    params: Any,
    predictor: ModelRunner,
    average: Measure,
    delta: float,
    minimise: Callable[..., Descent],
) -> tuple[nn.Module, Law, Descent]:
    """Return a fitted copy of the model, its predictions, and how the fit went."""
    names = select_parameters(as_module("The model", model), params)
    first = predictor.predictions(model)
    shape, device = average.law.shape, first.tensors()[0][0].device
    if [n for n in first.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"The model predicts for inputs of shape {first.shape}, and the posterior for "
            f"{shape}. Pass the X at which the posterior's predictions were made."
        )
    check_comparable("The model", _reshaped(first, shape), average.law.support, shape)
    log_mass = average.log_mass.reshape(first.shape).to(device)
    target = ProjectionTarget(
        Measure(_reshaped(average.law, first.shape).to(device), log_mass), delta, first
    )
    with evaluating(model):
        working = _widened(model, predictor)

    def excesses() -> Iterator[torch.Tensor]:
        for index, law in predictor.parts(working):
            yield target.excess(law, index) / math.prod(shape)

    with evaluating(working):
        leaves = [working.get_parameter(name) for name in names]
        descent = minimise(leaves, excesses)
    fitted = _copied(model).eval()
    with torch.no_grad():
        for name, leaf in zip(names, leaves, strict=True):
            fitted.get_parameter(name).copy_(leaf)
    final = _reshaped(predictor.predictions(fitted), shape)
    return fitted, final.to(average.log_mass.device), descent


def _reshaped(law: Law, shape: tuple[int, ...]) -> Law:
    whole = law.expanded(law.shape)
    return whole.mapped(lambda t, axes: t.reshape((*shape, *t.shape[t.ndim - axes :])))


def _widened(model: nn.Module, predictor: ModelRunner) -> nn.Module:
    """Return a float64 copy, which converges further, unless the model cannot run in float64."""
    wide = _copied(model).double()
    try:
        predictor.predictions(wide)
    except InputError:
        return _copied(model)
    return wide


def _copied(model: nn.Module) -> nn.Module:
    try:
        duplicate = copy.deepcopy(model)
    except Exception as error:
        raise UnsupportedError(
            f"The model cannot be copied ({error}), and fitting it would change it. Drop the "
            "attribute that prevents copy.deepcopy, or train it with fs.DeltaLoss."
        ) from error
    duplicate.zero_grad()
    return duplicate

"""The best member of a restricted model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fisherscope.api.estimates.estimate import GeneralizationError, error_split
from fisherscope.api.estimates.estimate_result import Estimate
from fisherscope.api.estimates.predictions import as_posterior, check_comparable
from fisherscope.api.prepare import prepare
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number, whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.divergences.laws import Law
from fisherscope.generalization.learning.distillation import by_adam, by_lbfgs, distil
from fisherscope.generalization.learning.flat_families import Search, named_projection
from fisherscope.generalization.learning.projection import ProjectionTarget, fit
from fisherscope.generalization.learning.students import ModuleStudent, SourceStudent, Student
from fisherscope.generalization.model_runner import ModelRunner, in_order
from fisherscope.generalization.posterior import Measure, delta_average
from fisherscope.numerics.real_arrays import Origin
from fisherscope.render.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Projection(Result):
    """The best member found, and the error that remains.

    Attributes:
        model: A fitted copy of the torch model, in eval mode, or None for any other kind.
        distribution: Its prediction at each input, in the form of `Estimate.distribution`.
        error: Its generalisation error.
        converged: Whether it has a closed form, or its gradient is within `max_gradient`.
        steps: The number of passes over the inputs; 0 for a closed form.
        gradient: The largest entry of the gradient of the excess error.
        warnings: What to know before trusting it.
        parameters: The fitted values of the chosen parameters as one array, for any kind of
            model but one given by name.
    """

    model: Any
    distribution: Any
    error: GeneralizationError
    converged: bool
    steps: int
    gradient: float
    warnings: tuple[str, ...]
    parameters: Any = None

    @property
    def kind(self) -> str:
        """That of `error`."""
        return self.error.kind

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
    epochs: int | None = None,
    learning_rate: float = 0.01,
    seed: int = 0,
) -> Projection:
    """Return the member q of a model that minimises D_δ(p̂, q), and so its error (Theorem 8).

    A copy of the model is fitted, first at δ = 1 and then at `delta`. That finds a local optimum,
    and distils an ensemble into one network. The fit is by L-BFGS on all the inputs at once, or
    with `epochs` by Adam on minibatches.

    Args:
        posterior: An `Ensemble` of predictions at X, or a posterior from `fs.posteriors`.
        model: A `torch.nn.Module`, a circuit or any other model, or a name.
            "constant" is one distribution for all inputs, and "tied" one probability for each of
            the `groups`: both have a closed form for every δ.
            "independent" (with `levels`), "gaussian" and "poisson" have one at δ = 1, and are
            otherwise fitted at each input.
        X: The inputs, in the posterior's order. A `DataLoader` may shuffle only with `epochs`,
            and the posterior then has the order of its data set.
        delta: Any real number for which an estimate exists.
        family: What the torch model's outputs mean, unless it returns a distribution.
        params: Which of its parameters to fit; by default all that are trainable.
        groups: One label an outcome.
        levels: The number of values of each variable, if the outcomes are a flattened table.
        max_gradient: The fit has converged when no entry of its gradient is larger.
        max_steps: The most passes of L-BFGS over the inputs.
        epochs: The number of passes over minibatches: a loader's own, or else of 128 inputs.
        learning_rate: Adam's first, which falls to zero along a cosine.
        seed: For the order of the minibatches.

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
    if epochs is not None:
        if not isinstance(model, nn.Module):
            raise InputError("epochs= applies only to a torch module. Leave it out.")
        X, max_steps = in_order(X), whole_number("epochs", epochs)
    learning_rate = real_number("learning_rate", learning_rate, above=0)
    random = generator(whole_number("seed", seed, least=0))
    posterior = as_posterior(posterior, X)
    with torch.no_grad():
        found = delta_average(posterior, delta)
    # Copies, since autograd refuses tensors that were made in inference mode.
    average = Measure(found.law.mapped(lambda t, _: t.detach().clone()), found.log_mass.detach())

    fitted, parameters, descent = None, None, None
    warnings: list[str] = []
    if name is None:
        student = _student(model, X, family, params, widen=epochs is None)
        _check_student(student.start, average.law)
        optimise = partial(by_lbfgs, student)
        if epochs is not None and isinstance(student, ModuleStudent):
            optimise = partial(by_adam, student, learning_rate, random)
        fitted, law, descent, warnings = distil(
            student, average, delta, optimise, max_steps, max_gradient
        )
        law, parameters = law.reshaped(average.law.shape).to(average.log_mass.device), descent.point
    elif isinstance(plan := named_projection(name, average, delta, groups, levels), Search):
        search, target = plan.law, ProjectionTarget(average, delta, plan.law())
        descent = fit(
            plan.offsets,
            lambda: [target.excess(search())],
            delta,
            tolerance=max_gradient,
            max_steps=max_steps,
        )
        law = search().mapped(lambda t, _: t.detach())
    else:
        law = plan

    q = Measure(law.expanded(average.law.shape), torch.zeros_like(average.log_mass))
    with torch.no_grad():
        error = error_split(posterior, average, q, delta, Origin())
    steps, gradient = (0, 0.0) if descent is None else (descent.steps, descent.gradient)
    converged = gradient <= max_gradient
    if not converged:
        limit = "max_steps" if epochs is None else "epochs"
        warnings.append(
            f"The fit has not converged, so the excess error is only an upper bound on the "
            f"model's best. {f'Raise {limit}.' if steps >= max_steps else 'No step lowers it.'}"
        )
    distribution = Estimate._of(q, delta, posterior._origin).distribution
    notes = (*error.warnings, *warnings)
    return Projection(fitted, distribution, error, converged, steps, gradient, notes, parameters)


def _check_options(name: str | None, **options: Any) -> None:
    owners = {"family": None, "params": None, "groups": "tied", "levels": "independent"}
    for option, value in options.items():
        if value is not None and owners[option] != name:
            owner = "a torch model" if owners[option] is None else f"the model {owners[option]!r}"
            raise InputError(f"{option}= applies only to {owner}. Leave it out.")


def _student(model: Any, X: Any, family: Any, params: Any, *, widen: bool) -> Student:
    if isinstance(model, nn.Module):
        return ModuleStudent(model, ModelRunner(X, family), params, widen=widen)
    return SourceStudent(prepare(model, X, family=family, params=params).source)


def _check_student(law: Law, estimate: Law) -> None:
    if [n for n in law.shape if n != 1] != [n for n in estimate.shape if n != 1]:
        raise InputError(
            f"The model predicts for inputs of shape {law.shape}, and the posterior for "
            f"{estimate.shape}. Pass the X at which the posterior's predictions were made."
        )
    check_comparable("The model", law.reshaped(estimate.shape), estimate.support, estimate.shape)

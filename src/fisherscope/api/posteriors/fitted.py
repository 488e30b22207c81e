"""What `Laplace` and `Sampled` share: their arguments, and the fit's own noise model."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.adapters.fitted import (
    CLASS_WEIGHTS,
    NO_WEIGHTS,
    UNIT_DISPERSION,
    Fitted,
    row_weights,
)
from fisherscope.api.prepare import prepare
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import counted, first_few
from fisherscope.families import Family, Gaussian
from fisherscope.families.glm import PowerVariance, Weighted, split_weights, unit_family
from fisherscope.families.likelihoods import observed
from fisherscope.families.names import as_family
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.laplace.covariance import (
    FreeDirections,
    LaplaceCovariance,
    RootCovariance,
)
from fisherscope.generalization.laplace.fit import Information, pearson_squares, with_noise
from fisherscope.generalization.model_runner import check_ordered
from fisherscope.models.rows import require_own_family
from fisherscope.numerics.real_arrays import precisions

# How far from the mode a solver may stop, in squared standard errors for each parameter.
_OFF_THE_MODE = 0.02


@dataclass(frozen=True, eq=False)
class Binding:
    """The user's model, ready for new inputs.

    Attributes:
        mean: Its parameters when the posterior was made.
        weighted: If the user weighted its rows, the estimator with those weights.
        completed: Adds to new inputs what else the model takes, such as a circuit's weights.
    """

    adapt: Callable[[Any], Adapted]
    prepare: Callable[[Adapted], Engine]
    mean: Tensor
    weighted: Fitted | None
    completed: Callable[[Any], Any]

    def at(self, X: Any, sample_weight: Any) -> tuple[Source, np.ndarray, list[str]]:
        """Return the model at X, what divides each input's noise variance, and warnings."""
        check_ordered(X)
        adapted = self.adapt(self.completed(X))
        source = self.prepare(adapted).source
        if not torch.equal(source.current(), self.mean):
            raise InputError("The model has changed since its posterior was made. Make it again.")
        precisions, warnings = None, [w for w in source.warnings if w != CLASS_WEIGHTS]
        gaussian = isinstance(unit_family(source.family), Gaussian)
        if isinstance(adapted, Fitted):
            precisions, warnings = adapted.precisions, [*warnings, *adapted.prediction_warnings]
        if sample_weight is not None:
            if not gaussian:
                raise InputError("sample_weight= divides a Gaussian noise variance. Leave it out.")
            precisions = row_weights(sample_weight, source.inputs, positive=True)
        elif self.weighted and np.array_equal(self.weighted.X[0], adapted.X):
            precisions = self.weighted.precisions
        elif self.weighted:
            warnings.append(NO_WEIGHTS)
        if sample_weight is not None or not gaussian:
            warnings = [w for w in warnings if w != NO_WEIGHTS]
        return source, np.ones(source.inputs) if precisions is None else precisions, warnings


class FitWithPrior:
    """A fitted model with its prior, its noise and the covariance that they give.

    Attributes:
        noise: The factor on the family's noise variance: 1 unless y had to give it.
        estimated: Whether it did.
        covariance: Σ/noise.
        prior: Each parameter's precision.
        relative: Whether that is a penalty, whose meaning scales with the noise.
        warnings: What every prediction should say.
        remarks: What concerns the parameters alone.
    """

    def __init__(
        self, model: Any, X: Any, y: Any, prior_precision: Any, sample_weight: Any, **options: Any
    ) -> None:
        family = options["family"]
        at, bind = partial(adapt, model, family=family), partial(_prepared, options)
        adapted, weighted = at(X), None
        if isinstance(adapted, Fitted):
            plain, adapted = adapted, adapted.weighted(sample_weight, y)
            weighted = None if adapted is plain else adapted
        elif sample_weight is not None:
            raise InputError("sample_weight= applies to scikit-learn estimators. Leave it out.")
        if adapted.readout is not None and adapted.readout.counts_positions:
            raise UnsupportedError(
                "A posterior over a language model's tokens is not supported. Use a "
                "classification head, or an fs.Ensemble of models."
            )
        engine = bind(adapted)
        self.adapted, self.engine, self.source, self._X = adapted, engine, engine.source, X
        self.binding = Binding(at, bind, engine.current(), weighted, adapted.completed)
        self.y, self.relative = adapted.y if y is None else y, prior_precision is None
        self._noise_given = isinstance(family, Gaussian)
        prior = _prior(prior_precision, adapted, self.source)
        information = Information(engine, prior)
        # A penalty is stated at unit noise.
        prior = prior / (self.sd_at(1.0) or 1.0) ** 2 if self.relative else prior
        self.estimated = estimated = self._estimates_noise()
        if estimated:
            outputs = self.source.outputs()[0]
            squares = float(pearson_squares(self.source.family, outputs, self.targets()).sum())
            self.covariance, self.noise = with_noise(
                information, prior, squares, self.observations(), relative=self.relative
            )
        else:
            self.covariance, self.noise = information.covariance(prior), 1.0
        self.prior = prior / self.noise if self.relative else prior
        self.warnings = [w for w in self.source.warnings if w != UNIT_DISPERSION or not estimated]
        self.warnings += information.warnings
        self.remarks = _free_directions(self.covariance.free, adapted, self.source)

    def sd_at(self, noise: float) -> float | None:
        """Return a Gaussian family's standard deviation, given the factor on its variance."""
        unit = unit_family(self.source.family)
        return unit.sd * noise**0.5 if isinstance(unit, Gaussian) else None

    @property
    def noise_is_unknown(self) -> bool:
        """Whether a Gaussian's noise was estimated, here or by the fit itself."""
        adapted, gaussian = self.adapted, self.sd_at(1.0) is not None
        if self._noise_given or not (gaussian or adapted.y is not None):
            return False
        return not adapted.knows_noise or (gaussian and adapted.freedom < math.inf)

    def targets(self) -> Tensor:
        check_ordered(self._X)
        y = self.adapted.y if self.y is self.adapted.y else self.adapted.arranged(self.y, "y")
        return observed(self.source.family, self.source.outputs()[0], y)

    def observations(self) -> float:
        """Return how many numbers y holds, if a frequency counts as so many and a weight as one."""
        weights = split_weights(self.source.family, self.source.outputs()[0])[2]
        if (precisions := getattr(self.adapted, "precisions", None)) is not None:
            weights = weights / torch.from_numpy(precisions)[:, None, None]
        return float((weights * torch.ones_like(self.targets())).sum())

    def robust_covariance(self, params: Any) -> LaplaceCovariance | None:
        """Return the fit's own robust covariance, unless the arguments ask for another."""
        matrix = getattr(self.adapted, "covariance", None)
        if matrix is None or params is not None or self.prior.any() or self._noise_given:
            return None
        return (
            RootCovariance.given(matrix, self.covariance.free)
            if np.isfinite(matrix).all()
            else None
        )

    def about_robustness(self, followed: bool) -> list[str]:
        if not isinstance(self.adapted, Fitted) or self.adapted.covariance is None:
            return []
        subject = f"The fit's {self.adapted.covariance_name} covariance"
        if followed:
            return [
                f"{subject} is used for the parameters. An observation's own noise is as fitted."
            ]
        return [
            f"{subject} is not used, so the posterior may be too narrow. fs.posteriors.Laplace "
            "uses it if it is finite, and no params=, prior or noise is given."
        ]

    def off_the_mode(self) -> list[str]:
        """Return a warning if a linear estimator's loss, as we know it, is not at its minimum."""
        linear = isinstance(self.adapted, Fitted) and len(self.adapted.model.layers) == 1
        if not (linear and self.relative) or self.y is None or self.y is self.adapted.y:
            return []
        distance = 0.0
        # Only a Gaussian needs y, so for the others an unusable one is no error.
        with suppress(InputError), torch.inference_mode(False), torch.enable_grad():
            theta = self.source.current().requires_grad_()
            logs = self.source.family.log_likelihood(
                self.source.outputs(theta[None]), self.targets()
            )
            slope = torch.autograd.grad(logs.sum(), theta)[0].numpy() / self.noise
            slope -= self.prior * theta.detach().numpy()
            distance = self.noise * float(np.square(self.covariance.pull(slope[None])).sum())
        if distance <= _OFF_THE_MODE * self.covariance.rank:
            return []
        return [
            f"The fit lies {distance**0.5:.2g} standard errors from the best one for these X and "
            "y. Pass the rows and the sample_weight that it was fitted with, or fit it to "
            "convergence."
        ]

    def _estimates_noise(self) -> bool:
        unit = unit_family(self.source.family)
        if isinstance(unit, PowerVariance):
            return UNIT_DISPERSION in self.source.warnings and self.y is not None
        if not isinstance(unit, Gaussian) or self._noise_given or self.adapted.knows_noise:
            return False
        if self.y is None:
            raise InputError(
                "The noise variance is not known. Pass the targets as y to estimate it, or pass "
                "family=fs.families.Gaussian(sd=...)."
            )
        return True


def _prepared(options: dict[str, Any], adapted: Adapted) -> Engine:
    family = options["family"]
    if family is not None and isinstance(adapted.family, Weighted):
        # The user names the family of one observation.
        require_own_family(as_family(family).name, adapted.family.unit.name)
        family = Weighted(family) if isinstance(family, Family) else None
    return prepare(adapted, **options | {"family": family})


def _prior(given: Any, adapted: Adapted, source: Source) -> np.ndarray:
    """Return the precision given or, at unit noise, the one that the fit's penalty stands for."""
    if given is not None:
        return precisions("prior_precision", given, source.d)
    if adapted.unpenalised:
        return np.zeros(source.d)
    if not isinstance(adapted, Fitted):
        raise InputError(
            "The posterior needs the prior that the model was fitted with. Pass prior_precision=: "
            "n·λ for a weight decay λ on the mean log loss, or 0 for none."
        )
    if adapted.penalty is None:
        raise InputError(
            "The fit's penalty or constraint does not stand for a Gaussian prior. Pass "
            "prior_precision=, or fit with an L2 penalty."
        )
    sizes = {name: tensor.numel() for name, tensor in adapted.model.named_parameters()}
    chosen = {parameter.name for parameter in source.parameters}
    return adapted.penalty[np.repeat([name in chosen for name in sizes], list(sizes.values()))]


def _free_directions(free: FreeDirections | None, adapted: Adapted, source: Source) -> list[str]:
    if free is None:
        return []
    factor, names = free.factor, source.names

    def named(place: Any) -> str:
        return adapted.own_name(names[free.places[place]])

    def moved(place: Any) -> str:
        return f"{named(place)} by {direction[place]:.3g}"

    (direction,) = factor.free_directions(1)
    moves = first_few(np.flatnonzero(direction).tolist(), show=moved)
    unknown = first_few(np.flatnonzero(factor.free).tolist(), show=named)
    return [
        f"Neither the data nor the prior hold {counted(factor.d - factor.rank, 'combination')} of "
        f"the parameters: nothing changes on moving {moves}. So the standard error is infinite for "
        f"{unknown}, which `covariance` does not show. Hold some fixed with params=, or pass a "
        "positive prior_precision."
    ]

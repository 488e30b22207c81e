"""The linearised Laplace posterior of a fitted model."""

from functools import partial
from typing import Any

import numpy as np
import torch

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.adapters.fitted import Fitted
from fisherscope.api.prepare import prepare
from fisherscope.api.verb import verb
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError, TooLargeError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.families import Gaussian
from fisherscope.fisher.engine import MAX_RANK, Engine
from fisherscope.generalization.laplace.outputs import output_posterior, unit_family
from fisherscope.generalization.laplace.parameter_spread import Spread, noise_variance
from fisherscope.generalization.model_runner import check_ordered
from fisherscope.generalization.posterior import ConditionalPosterior, Posterior
from fisherscope.numerics.real_arrays import Origin, finite_tensor

_FEWER_PARAMETERS = "Choose fewer with params=, such as those of the last layer."


class Laplace(ConditionalPosterior):
    """θ ~ N(θ̂, Σ) with Σ = (nF + prior_precision)⁻¹, for a model linearised at its fit θ̂.

    At an input with outputs f and Jacobian J, the outputs are N(f, JΣJᵀ). The model is taken to be
    at the posterior's mode, and is neither fitted nor changed.

    Args:
        model: A torch model, a `FunctionModel`, or a fitted scikit-learn or statsmodels model.
        X: The n inputs that it was fitted to. A statsmodels result knows its own.
        y: Their targets. They serve only to estimate a Gaussian noise variance that neither
            `family` nor the model gives, as RSS/(n - γ).
        prior_precision: One number, or one for each parameter; 0 is a flat prior. A weight decay
            λ on the mean log loss is n·λ. An estimator's default is the one that its own penalty
            stands for.
        family: What a torch model's outputs mean. `fs.families.Gaussian(sd=...)` gives the
            standard deviation of the noise.
        params: The parameters that are uncertain; by default all that are trainable.
        device: Where to compute derivatives.
        seed: For the draws that many classes need.

    Attributes:
        sd: The standard deviation of a Gaussian family's noise, or None for other families.
        warnings: What every prediction will say.

    Examples:
        >>> import torch, fisherscope as fs
        >>> line = fs.FunctionModel(lambda theta, x: theta[0] * x, [1.5])
        >>> noise = fs.families.Gaussian(sd=1)
        >>> posterior = fs.posteriors.Laplace(line, torch.ones(3), prior_precision=1, family=noise)
        >>> posterior.covariance
        tensor([[0.2500]])
        >>> estimate = fs.delta_estimate(posterior.predict([2.0]), delta=0.5)
        >>> estimate.mean, estimate.variance
        (array([3.]), array([1.5]))
    """

    @verb()
    def __init__(
        self,
        model: Any,
        X: Any = None,
        y: Any = None,
        *,
        prior_precision: Any = None,
        family: Any = None,
        params: Any = None,
        device: Any = None,
        seed: int = 0,
    ) -> None:
        self._seed, self._origin = whole_number("seed", seed, least=0), Origin.of(X)
        self._engine_at = partial(prepare, model, family=family, params=params, device=device)
        engine, adapted = self._engine_at(X), adapt(model, X, family)
        unit = unit_family(engine.source.family)
        _check_size(engine, adapted)
        prior = _prior(prior_precision, adapted, engine)
        information = engine.observations * engine.fisher_matrices()[0].detach().cpu().numpy()
        self.sd: float | None = None
        if isinstance(unit, Gaussian):
            noise, information = unit.sd**2, information * unit.sd**2
            known = isinstance(family, Gaussian) or adapted.knows_noise
            if not known:
                relative = prior_precision is None
                noise = noise_variance(
                    information, prior, _residuals(engine, X, y), relative=relative
                )
            self.sd, information = noise**0.5, information / noise
            prior = prior / noise if prior_precision is None else prior
        if not np.isfinite(information).all():
            raise InputError("The Fisher matrix is not finite. Check the weights and rescale X.")
        self._mean, self._prior = engine.current(), prior
        self._spread = Spread.of(information, prior)
        self._family_name = engine.family_name
        self.warnings = tuple(engine.source.warnings)

    @property
    def mean(self) -> Any:
        """θ̂, shape (d,), in the order of `model.parameters()`, each flattened row-major."""
        return self._origin.restore(self._mean.clone())

    @property
    def covariance(self) -> Any:
        """Σ, shape (d, d). It is a pseudo-inverse if some combination of parameters is free."""
        return self._origin.restore(torch.from_numpy(self._spread.covariance()))

    @property
    def prior_precision(self) -> Any:
        """Each parameter's, shape (d,)."""
        return self._origin.restore(torch.tensor(self._prior))

    @verb()
    def predict(self, X: Any = None) -> Posterior:
        """Return the posterior over the distribution of the outputs at each input of X.

        Several Gaussian, Bernoulli or Poisson outputs are each a prediction of their own.
        """
        check_ordered(X)
        engine = self._engine_at(X)
        if not torch.equal(engine.current(), self._mean):
            raise InputError("The model has changed since its posterior was made. Make it again.")
        return output_posterior(
            engine.source,
            self._spread,
            noise=None if self.sd is None else self.sd**2,
            seed=self._seed,
            origin=Origin.of(X),
            warnings=tuple(dict.fromkeys([*self.warnings, *engine.source.warnings])),
        )

    def __repr__(self) -> str:
        noise = "" if self.sd is None else f", sd={self.sd:.4g}"
        return f"Laplace(d={len(self._mean)}, family={self._family_name!r}{noise})"


def _check_size(engine: Engine, adapted: Adapted) -> None:
    if adapted.readout is not None and adapted.readout.counts_positions:
        raise UnsupportedError(
            "A Laplace posterior over a language model's tokens is not supported. Use a "
            "classification head, or an fs.Ensemble of models."
        )
    if engine.d > MAX_RANK:
        raise TooLargeError(
            f"The model has {engine.d:,} parameters, and a Laplace posterior holds at most "
            f"{MAX_RANK:,}. {_FEWER_PARAMETERS}"
        )
    require_memory(48 * engine.d**2, job="The Laplace posterior", remedy=_FEWER_PARAMETERS)


def _prior(given: Any, adapted: Adapted, engine: Engine) -> np.ndarray:
    """Return the precision given or, at unit noise, the one that the fit's penalty stands for."""
    if given is not None:
        prior = finite_tensor("prior_precision", given).detach().cpu().numpy()
        if prior.shape not in ((), (engine.d,)) or prior.min() < 0:
            raise InputError(
                f"prior_precision is not usable for {engine.d} parameters. Pass one number, or "
                f"{engine.d}, none of them negative."
            )
        return prior * np.ones(engine.d)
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
    chosen = {parameter.name for parameter in engine.source.parameters}
    return adapted.penalty[np.repeat([name in chosen for name in sizes], list(sizes.values()))]


def _residuals(engine: Engine, X: Any, y: Any) -> np.ndarray:
    if y is None or not isinstance(engine.source.family, Gaussian):
        raise InputError(
            "The noise variance is not known. Pass the targets as y to estimate it, or pass "
            "family=fs.families.Gaussian(sd=...)."
        )
    check_ordered(X)
    outputs, targets = engine.source.outputs()[0], finite_tensor("y", y).detach().cpu()
    if targets.numel() != outputs.numel() or targets.shape[:1] not in ((), outputs.shape[:1]):
        raise InputError(
            f"y has shape {tuple(targets.shape)}, and the model gives {outputs[0].numel()} outputs "
            f"for each of {len(outputs)} inputs. Pass one target for each."
        )
    return (targets.flatten() - outputs.flatten()).numpy()

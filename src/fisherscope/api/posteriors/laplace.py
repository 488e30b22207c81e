"""The linearised Laplace posterior of a fitted model."""

from typing import Any

import numpy as np
import torch

from fisherscope.api.posteriors.fitted import FitWithPrior
from fisherscope.api.verb import verb
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.generalization.laplace.outputs import output_posterior
from fisherscope.generalization.posterior import ConditionalPosterior, Posterior
from fisherscope.numerics.real_arrays import Origin


class Laplace(ConditionalPosterior):
    """θ ~ N(θ̂, Σ) with Σ = (nF + prior_precision)⁻¹, for a model linearised at its fit θ̂.

    At an input with outputs f and Jacobian J, the outputs are N(f, JΣJᵀ). The model is taken to be
    at the posterior's mode, and is neither fitted nor changed.

    Args:
        model: A torch model, a `FunctionModel`, a `CurveModel`, a circuit, or a fit from
            scikit-learn, statsmodels or lmfit.
        X: The n inputs that it was fitted to. A statsmodels or lmfit result knows its own.
        y: Their targets. They give a noise variance or dispersion that neither `family` nor the
            model does, as RSS/(n - γ), and an estimator's class weights.
        prior_precision: One number, or one for each parameter; 0 is a flat prior. A weight decay
            λ on the mean log loss is n·λ. An estimator's default is the one that its own penalty
            stands for.
        family: What a torch model's outputs mean. `fs.families.Gaussian(sd=...)` gives the
            standard deviation of the noise.
        params: The parameters that are uncertain; by default all that are trainable.
        sample_weight: What a scikit-learn estimator's `fit` was given, which it does not keep.
        max_rank: The largest matrix to factor. Its side is the number of parameters, or else the
            number of Fisher rows: one a Gaussian output, and C - 1 for C classes.
        device: Where to compute derivatives.
        seed: For the draws that many classes need.

    Attributes:
        sd: The standard deviation of a Gaussian family's noise, or None for other families.
        warnings: What to know before trusting it. One names any free combination of parameters.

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
        sample_weight: Any = None,
        max_rank: int = MAX_RANK,
        device: Any = None,
        seed: int = 0,
    ) -> None:
        self._seed, self._origin = whole_number("seed", seed, least=0), Origin.of(X)
        options = {"family": family, "params": params, "max_rank": max_rank, "device": device}
        fit = FitWithPrior(model, X, y, prior_precision, sample_weight, **options)
        if fit.estimated and len(fit.targets()) != fit.source.inputs:
            raise InputError(
                "y holds several observations of one input, and the posterior counts the inputs. "
                "Repeat the input in X, once for each."
            )
        self._binding, self._prior, self._noise = fit.binding, fit.prior, fit.noise
        self._family_name, self.sd = fit.source.family.name, fit.sd_at(fit.noise)
        robust = fit.robust_covariance(params)
        self._covariance = robust or fit.covariance
        self._warnings = (*fit.warnings, *fit.off_the_mode(), *fit.about_robustness(bool(robust)))
        self.warnings = (*self._warnings, *fit.remarks)

    @property
    def mean(self) -> Any:
        """θ̂, shape (d,), in the order of `model.parameters()`, each flattened row-major."""
        return self._origin.restore(self._binding.mean.clone())

    @property
    def covariance(self) -> Any:
        """Σ, shape (d, d). It is a pseudo-inverse if some combination of parameters is free."""
        d, free = self._covariance.d, self._covariance.free
        remedy = "standard_errors has its diagonal, and predict does not need it."
        require_memory(24 * d**2, job=f"The covariance of {d:,} parameters", remedy=remedy)
        matrix = self._noise * self._covariance.inverse()
        if free is not None:
            free.remove_from(matrix)
        return self._origin.restore(torch.from_numpy(matrix))

    @property
    @verb()
    def standard_errors(self) -> Any:
        """Each parameter's, shape (d,). It is infinite for one that a free combination moves."""
        errors = np.sqrt(self._noise * self._covariance.variances())
        if (free := self._covariance.free) is not None:
            errors[free.places[free.factor.free]] = np.inf
        return self._origin.restore(torch.from_numpy(errors))

    @property
    def prior_precision(self) -> Any:
        """Each parameter's, shape (d,)."""
        return self._origin.restore(torch.tensor(self._prior))

    @verb()
    def predict(self, X: Any = None, *, sample_weight: Any = None) -> Posterior:
        """Return the posterior over the distribution of the outputs at each input of X.

        Several Gaussian, Bernoulli or Poisson outputs are each a prediction of their own.

        Args:
            X: The inputs.
            sample_weight: What divides each one's Gaussian noise variance. By default the fitted
                rows have their own weights, and other rows have 1.
        """
        source, precisions, warnings = self._binding.at(X, sample_weight)
        return output_posterior(
            source,
            self._covariance,
            noise=self._noise,
            precisions=precisions,
            seed=self._seed,
            origin=Origin.of(X),
            warnings=tuple(dict.fromkeys([*self._warnings, *warnings])),
        )

    def __repr__(self) -> str:
        noise = "" if self.sd is None else f", sd={self.sd:.4g}"
        return f"Laplace(d={len(self._prior)}, family={self._family_name!r}{noise})"

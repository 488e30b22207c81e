"""The posterior of a fitted model, by Hamiltonian Monte Carlo."""

from typing import Any

import numpy as np
import torch

from fisherscope.api.posteriors.ensemble import Ensemble
from fisherscope.api.posteriors.fitted import FitWithPrior
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number, whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.divergences.distributions import checked
from fisherscope.divergences.laws import NormalLaw
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.generalization.laplace.outputs import require_determined
from fisherscope.generalization.posterior import ConditionalPosterior
from fisherscope.generalization.sampled.chains import (
    agreement,
    doubts,
    predicted_law,
    sample,
    usual_chains,
)
from fisherscope.generalization.sampled.density import ModelDensity
from fisherscope.numerics.real_arrays import Origin


class Sampled(ConditionalPosterior):
    """Draws from p(θ | y) ∝ p(y | θ)·N(θ; 0, 1/prior_precision), for any model that Laplace takes.

    The chains start around the fit, and move in the metric of its Laplace covariance. They run
    until they agree about the predictions at X, and the δ-error there (at δ = ½) is known to
    `tolerance`. A Gaussian noise that is not given is sampled too, under the prior 1/σ.

    Args:
        model: As for `Laplace`. It is neither fitted nor changed.
        X: The n inputs that it was fitted to.
        y: Their targets. A statsmodels or lmfit result knows its own.
        prior_precision: One number, or one for each parameter, as for `Laplace`.
        family: What a torch model's outputs mean. `fs.families.Gaussian(sd=...)` fixes the noise.
        params: The parameters that are uncertain; by default all that are trainable.
        sample_weight: What a scikit-learn estimator's `fit` was given.
        chains: How many to run, as one batch. By default 4, or 16 for a small torch model.
        tolerance: The standard error of the δ-error to reach, as a share of it.
        max_evaluations: The limit of work, in gradients of the batch. A third may go to warm-up.
        max_rank: As for `Laplace`.
        device: Where to run the model.
        seed: Fixes the draws.

    Attributes:
        r_hat: The largest among the predictions at up to 256 inputs of X.
        effective_sample_size: The smallest among those.
        divergences: The transitions that blew up, after the warm-up.
        evaluations: The work done, as `max_evaluations` counts it.
        sd: The root mean square of the draws of a Gaussian's noise, or None for other families.
        kind: "estimate", or "unreliable" if the chains diverged, disagree or are too short.
        warnings: What to know before trusting it.

    Examples:
        After three heads in three tosses, the posterior of a coin's logit is far from Gaussian:

        >>> import fisherscope as fs
        >>> coin = fs.FunctionModel(lambda logit, x: logit * x, [2.4])
        >>> options = {"family": "bernoulli", "prior_precision": 0.1, "tolerance": 0.1}
        >>> posterior = fs.posteriors.Sampled(coin, [1, 1, 1], [1, 1, 1], **options)
        >>> fs.delta_estimate(posterior.predict([1]), delta=1).distribution.round(1)
        array([[0.1, 0.9]])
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
        chains: int | None = None,
        tolerance: float = 0.025,
        max_evaluations: int = 20_000,
        max_rank: int = MAX_RANK,
        device: Any = None,
        seed: int = 0,
    ) -> None:
        chains = None if chains is None else whole_number("chains", chains)
        random = generator(whole_number("seed", seed, least=0))
        tolerance = real_number("tolerance", tolerance, above=0)
        limit = whole_number("max_evaluations", max_evaluations, least=100)
        options = {"family": family, "params": params, "max_rank": max_rank, "device": device}
        fit = FitWithPrior(model, X, y, prior_precision, sample_weight, **options)
        if fit.y is None:
            raise InputError("Sampling needs the targets that the model was fitted to. Pass y.")
        density = ModelDensity(
            *(fit.source, fit.targets(), fit.binding.mean.numpy(), fit.covariance, fit.prior),
            noise=fit.noise,
            observations=fit.observations() if fit.noise_is_unknown else None,
            relative=fit.relative,
        )
        chains = chains or usual_chains(fit.engine)
        found = sample(density, chains, random, tolerance=tolerance, max_evaluations=limit)
        self._chains, self._binding, self._free = found, fit.binding, fit.covariance.free
        self._origin, self._family_name = Origin.of(X), fit.source.family.name
        self.r_hat, self.effective_sample_size = found.r_hat, found.effective_draws
        self.divergences, self.evaluations = found.divergences, found.evaluations
        self.sd = fit.sd_at(float(found.noises.mean()))
        self.kind = "unreliable" if found.unreliable else "estimate"
        about_fit = (*fit.warnings, *fit.off_the_mode(), *fit.about_robustness(False))
        self._warnings = (*about_fit, *found.warnings)
        self.warnings = (*self._warnings, *fit.remarks)

    @property
    def draws(self) -> Any:
        """θ, shape (chains, draws, d), in the order of `Laplace.mean`."""
        return self._origin.restore(self._chains.thetas.clone())

    @property
    def mean(self) -> Any:
        """That of the draws, shape (d,). A network's weights need not have a meaningful one."""
        return self._origin.restore(self._chains.thetas.mean(dim=(0, 1)))

    @property
    def covariance(self) -> Any:
        """That of the draws, shape (d, d). They do not move along a free combination."""
        d = self._chains.thetas.shape[2]
        require_memory(16 * d**2, job=f"The covariance of {d:,} parameters", remedy="Use draws.")
        return self._origin.restore(self._chains.thetas.flatten(0, 1).T.cov().reshape(d, d))

    @verb()
    def predict(self, X: Any = None, *, sample_weight: Any = None) -> Ensemble:
        """Return every draw's predictions at the inputs X, as an `Ensemble` with chains.

        Args:
            X: The inputs.
            sample_weight: As for `Laplace.predict`.
        """
        source, precisions, warnings = self._binding.at(X, sample_weight)
        thetas, noises = self._chains.thetas, self._chains.noises
        require_memory(
            3 * noises.numel() * source.outputs().nbytes,
            job=f"The predictions of {noises.numel():,} draws at {source.inputs:,} inputs",
            remedy="Predict at fewer inputs at a time.",
        )
        if self._free is not None:
            require_determined(source, self._free)
        outputs = source.outputs(thetas.flatten(0, 1)).unflatten(0, noises.shape)
        law = predicted_law(source, outputs, noises)
        if isinstance(law, NormalLaw):
            scale = np.sqrt(precisions).reshape(-1, *[1] * (len(law.shape) - 3))
            law = NormalLaw(law.location, law.scale / torch.from_numpy(scale))
        law, origin = checked("a draw's prediction at X", law), Origin.of(X)
        new = [] if self._chains.unreliable else doubts(*agreement(law), "X")
        ensemble = Ensemble._of_chains(law.to(origin.device))
        ensemble._unreliable = self._chains.unreliable or bool(new)
        said = tuple(dict.fromkeys([*self._warnings, *warnings, *new]))
        # In float64, since rounding would lose a small excess error.
        return ensemble._reported(Origin(origin.dtype and torch.float64, origin.device), said)

    def __repr__(self) -> str:
        chains, draws, d = self._chains.thetas.shape
        return (
            f"Sampled(d={d}, family={self._family_name!r}, chains={chains}, draws={draws}, "
            f"r_hat={self.r_hat:.2f}, effective_sample_size={self.effective_sample_size:.0f}, "
            f"kind={self.kind!r})"
        )

"""A posterior given as draws."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from fisherscope.adapters.arviz import arviz_draws
from fisherscope.api.posteriors.draws import doubts, draws_posterior, law_posterior, scalar_family
from fisherscope.api.verb import verb
from fisherscope.divergences.finite import Finite, Form
from fisherscope.generalization.model_runner import origin_of_inputs, stacked_predictions
from fisherscope.generalization.posterior import Measure, Posterior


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
        self._draws, self._origin, self._warnings = draws_posterior(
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
            ensemble._warnings += doubts(law.values, "bernoulli", "probabilities")
        ensemble._draws = law_posterior(law, (None, 0), weights)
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
        draws, sd = arviz_draws(data, variable, sd, group)
        return cls(
            draws, chain_axis=0, draw_axis=1, family=scalar_family(family, draws.ndim - 2), sd=sd
        )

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

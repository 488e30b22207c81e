"""The δ-optimal estimate, and the generalisation error of any other."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from fisherscope.api.estimates.estimate_result import Estimate
from fisherscope.api.estimates.predictions import (
    as_posterior,
    as_prediction,
    check_comparable,
    check_normalised,
)
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number, switch
from fisherscope.core.phrases import number
from fisherscope.generalization.posterior import (
    Measure,
    Posterior,
    delta_average,
    excess_error,
    irreducible_error,
    normalised,
)
from fisherscope.numerics.autocorrelation import chain_error
from fisherscope.numerics.real_arrays import Origin, in_range
from fisherscope.render.summary import Summary

_LARGEST_R_HAT = 1.05
_FEWEST_EFFECTIVE_DRAWS = 50


class Split(NamedTuple):
    """One value, or one array, for each part of the error."""

    total: Any
    irreducible: Any
    excess: Any


@dataclass(frozen=True, repr=False, eq=False)
class GeneralizationError(Result):
    """E_δ(q|z) in nats, as a mean over the inputs. This is a result, not an exception.

    Attributes:
        delta: Which divergence measures the error.
        total: ⟨D_δ(p, q)⟩, equal to `irreducible + excess`.
        irreducible: The error of the δ-estimate, which no prediction avoids.
        excess: What q adds to that.
        per_input: The three, each with one value an input.
        standard_errors: The Monte Carlo error of the three; zero unless the posterior is sampled.
        kind: "exact"; "estimate" for a sampled posterior; or "unreliable" if its sampler failed.
        normalized: Whether the split is about the best distribution or the best measure.
        warnings: What to know before trusting it.
    """

    delta: float
    total: Any
    irreducible: Any
    excess: Any
    per_input: Split
    standard_errors: Split
    kind: str
    normalized: bool
    warnings: tuple[str, ...]

    @property
    def standard_error(self) -> float:
        """The Monte Carlo error of `total`."""
        return self.standard_errors.total

    def _fields(self) -> dict[str, Any]:
        return {
            "delta": self.delta,
            "kind": self.kind,
            "normalized": self.normalized,
            "total": self.total,
            "irreducible": self.irreducible,
            "excess": self.excess,
            "standard_error": self.standard_error,
            "standard_errors": self.standard_errors._asdict(),
            "inputs": math.prod(self.per_input.total.shape),
            "warnings": self.warnings,
        }

    def _summary(self) -> Summary:
        width = 2 if self.kind == "exact" else 3
        rows = [
            [
                part,
                number(getattr(self, part).item(), 6),
                number(getattr(self.standard_errors, part), 2),
            ]
            for part in ("irreducible", "excess", "total")
        ]
        inputs = math.prod(self.per_input.total.shape)
        title = f"Generalisation error, δ = {self.delta:g}"
        notes = [] if self.normalized else ["The split is about the best positive measure."]
        return Summary(
            title + (f", mean over {inputs:,} inputs" if inputs > 1 else ""),
            ["part", "nats", "standard error"][:width],
            [row[:width] for row in rows],
            notes,
            self.warnings,
        )


@verb()
def delta_estimate(posterior: Any, delta: float) -> Estimate:
    """Return the prediction with the least δ-generalisation error (Theorems 3 and 7).

    The best measure is p̂ = ⟨p^δ⟩^(1/δ), and the best distribution is p̂ normalised at each
    input. δ = 1 gives the posterior mean, and δ = 0 the normalised geometric mean.

    Args:
        posterior: An `Ensemble`, or a posterior from `fs.posteriors`.
        delta: Any real number for which p̂ is not zero.

    Examples:
        >>> import fisherscope as fs
        >>> posterior = fs.posteriors.Dirichlet([1, 1]).update([2, 0])
        >>> fs.delta_estimate(posterior, delta=1).distribution
        array([0.75, 0.25])
    """
    posterior, delta = as_posterior(posterior), real_number("delta", delta)
    average = delta_average(posterior, delta)
    error = posterior._estimate_error(average, delta)
    kind = _kind(posterior, sampled=error is not None)
    return Estimate._of(average, delta, posterior._origin, error, posterior._warnings, kind)


@verb()
def generalization_error(
    posterior: Any, q: Any, delta: float, *, normalized: bool = True
) -> GeneralizationError:
    """Return E_δ(q|z) = ⟨D_δ(p, q)⟩ (equation 6), split into irreducible and excess error.

    The split is E(q) = E(q̂) + Z^δ·D_δ(q̂, q), about the best distribution q̂. The error assumes
    that the posterior is right, so errors under different posteriors do not rank models.

    Args:
        posterior: An `Ensemble`, or a posterior from `fs.posteriors`.
        q: The prediction, for each input or for all: probabilities, a torch or scipy
            distribution, or an estimate. None stands for the δ-estimate itself.
        delta: Any real number for which an estimate exists.
        normalized: If false, the split is Theorem 6's E(q) = E(p̂) + D_δ(p̂, q), about the best
            measure p̂, and q may be any positive measure.

    Examples:
        >>> import fisherscope as fs
        >>> members = fs.Ensemble([[1, 0], [0, 1]], draw_axis=0)
        >>> fs.generalization_error(members, [0.25, 0.75], delta=1)
        Generalisation error, δ = 1
          part             nats
          -----------  --------
          irreducible  0.693147
          excess       0.143841
          total        0.836988
    """
    posterior, delta = as_posterior(posterior), real_number("delta", delta)
    normalized = switch("normalized", normalized)
    given, origin = (None, Origin()) if q is None else as_prediction("q", q)
    average = delta_average(posterior, delta)
    if given is not None:
        check_comparable("q", given.law, average.law.support, average.law.shape)
        if normalized:
            check_normalised("q", given, origin)
    return error_split(posterior, average, given, delta, origin, normalized=normalized)


def error_split(
    posterior: Posterior,
    average: Measure,
    q: Measure | None,
    delta: float,
    origin: Origin,
    *,
    normalized: bool = True,
) -> GeneralizationError:
    """Return the error of a checked prediction, or of the estimate if `q` is None."""
    origin = Origin.of(posterior._origin, origin)
    irreducible = irreducible_error(posterior, average, delta, normalized=normalized)
    excess = irreducible.new_zeros(irreducible.shape)
    if q is not None:
        q = Measure(q.law.to(irreducible.device), q.log_mass.to(irreducible.device))
        excess = excess + excess_error(average, q, delta, normalized=normalized)

    errors, warnings = Split(0.0, 0.0, 0.0), posterior._warnings
    # The estimate minimises the error, so to first order its own noise adds nothing.
    best = posterior._draw_errors(normalised(average) if normalized else average, delta)
    if best is not None:
        own = best if q is None else posterior._draw_errors(q, delta)
        assert own is not None
        series = (own, best, own - best)
        if posterior._independent_draws:
            errors = Split(*map(_replicate_error, series))
        else:
            errors = Split(*(float(chain_error(s).standard_error) for s in series))
            warnings += _chain_warnings(own)

    means = [origin.restore(part.mean()) for part in (irreducible, excess)]
    each = [origin.restore(in_range(part)) for part in (irreducible, excess)]
    kind = _kind(posterior, sampled=best is not None)
    split = Split(each[0] + each[1], *each)
    return GeneralizationError(
        delta, means[0] + means[1], means[0], means[1], split, errors, kind, normalized, warnings
    )


def _kind(posterior: Posterior, *, sampled: bool) -> str:
    return "unreliable" if posterior._unreliable else "estimate" if sampled else "exact"


def _replicate_error(values: Tensor) -> float:
    return float(values.std()) / math.sqrt(values.numel()) if values.isfinite().all() else math.inf


def _chain_warnings(series: Tensor) -> tuple[str, ...]:
    _, effective, r_hat = map(float, chain_error(series))
    if r_hat > _LARGEST_R_HAT:
        problem = f"The chains disagree about the error (R-hat is {r_hat:.2f})"
    elif effective < _FEWEST_EFFECTIVE_DRAWS:
        problem = f"The chains are worth only {effective:.0f} independent draws"
    else:
        return ()
    return (f"{problem}, so the standard error is itself unreliable. Run them for longer.",)

"""The risk of a learning rule, before any data are seen."""

import copy
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fisherscope.api.estimates.predictions import as_prediction, check_comparable, check_normalised
from fisherscope.api.posteriors.ensemble import Ensemble
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of, real_number, switch, whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.generalization.learning.experiments import experiment
from fisherscope.generalization.learning.risk import Measured, Rule, RuleErrors, rule_errors
from fisherscope.generalization.posterior import Measure
from fisherscope.numerics.real_arrays import real_array
from fisherscope.render.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Risk(Result):
    """E_δ(τ) in nats. Every figure is shaped like n: a float for a number, an array for a list.

    Attributes:
        n: The sample sizes.
        delta: Which divergence measures the error.
        value: Each rule's risk, by name.
        standard_error: Of each risk, by name; zero where it is exact.
        optimal: The risk of the δ-optimal rule, as `value` and `standard_error`.
        kind: "exact" if every data set was enumerated, and "estimate" if at any n they were drawn.
        seed: Of the simulation.
        warnings: What to know before trusting it.
    """

    n: Any
    delta: float
    value: dict[str, Any]
    standard_error: dict[str, Any]
    optimal: Measured
    kind: str
    seed: int
    warnings: tuple[str, ...]
    _trials: list[RuleErrors] = field(kw_only=True)

    def difference(self, first: str, second: str) -> Measured:
        """Return the first rule's risk minus the second's, with the error of paired draws."""
        names = list(self.value)
        i, j = (names.index(one_of("rule", name, names)) for name in (first, second))
        with np.errstate(invalid="ignore"):
            means = [trials.mean(trials.errors[i] - trials.errors[j]) for trials in self._trials]
        return _shaped_like(self.n, means)

    def plot(self) -> Any:
        """Return a matplotlib figure of the learning curves, and of their excess over the best."""
        from fisherscope.render.learning_curves import learning_curves

        def curve(row: int, less_optimal: bool) -> np.ndarray:
            means = (t.mean(t.errors[row] - less_optimal * t.errors[-1]) for t in self._trials)
            return np.array(list(means))

        curves = {name: (curve(i, False), curve(i, True)) for i, name in enumerate(self.value)}
        return learning_curves(np.atleast_1d(self.n), curves, curve(-1, False), self.delta)

    def _fields(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name != "_trials"}
        return public | {"optimal": self.optimal._asdict()}

    def _summary(self) -> Summary:
        def cell(trials: RuleErrors, errors: np.ndarray) -> str:
            value, error = trials.mean(errors)
            return number(value) + (f" ± {number(error, 2)}" if 0 < error < math.inf else "")

        rows = [
            [f"{n:,}", trials.kind, *(cell(trials, errors) for errors in trials.errors)]
            for n, trials in zip(np.atleast_1d(self.n), self._trials, strict=True)
        ]
        drawn = [t.errors.shape[1] for t in self._trials if t.probabilities is None]
        notes = [
            f"± is one standard error, from {count:,} data sets that the rules share. "
            ".difference(a, b) compares two rules more sharply."
            for count in drawn[:1]
        ]
        columns = ["n", "kind", *self.value, "δ-optimal"]
        title = f"Risk in nats, δ = {self.delta:g}"
        return Summary(title, columns, rows, notes, self.warnings, text_columns=2)


@verb()
def risk(
    rules: Any,
    prior: Any,
    *,
    n: Any,
    delta: float,
    X: Any = None,
    simulations: int = 2000,
    max_enumerated: int = 20_000,
    normalized: bool = True,
    seed: int = 0,
) -> Risk:
    """Return E_δ(τ) (equation 6): each rule's mean error, over the prior and n observations.

    The mean over the true distribution is taken exactly, given each data set. The mean over data
    sets is a sum if there are few enough, and otherwise a simulation that all rules share.

    Args:
        rules: A dict from names to rules, or one rule. A rule is a deterministic function from a
            data set to a prediction, as `generalization_error` takes it. A number δ' stands for
            the rule that returns the δ'-estimate.
        prior: Sets what the data are. `Dirichlet`, or an `Ensemble` of candidate distributions:
            the count of each category. `GaussianMean`, `NormalGamma` or `GammaPoisson`: an array
            of n values. `LinearRegression`: a pair (rows, targets).
        n: One sample size, or a list of them for a learning curve.
        delta: Which divergence measures the error.
        X: For `LinearRegression`, the inputs. Rows are drawn from them, and rules predict at all.
        simulations: How many data sets to draw for each n.
        max_enumerated: The most data sets to sum over exactly; 0 always simulates.
        normalized: If false, rules may return any positive measure.
        seed: Of the simulation.

    Examples:
        >>> import fisherscope as fs
        >>> rules = {"frequencies": lambda counts: counts / counts.sum()}
        >>> fs.risk(rules, fs.posteriors.Dirichlet([1, 1]), n=20, delta=0.5)
        Risk in nats, δ = 0.5
          n   kind   frequencies  δ-optimal
          --  -----  -----------  ---------
          20  exact      0.0...    0.02211
    """
    delta, seed = real_number("delta", delta), whole_number("seed", seed, least=0)
    simulations = whole_number("simulations", simulations, least=2)
    max_enumerated = whole_number("max_enumerated", max_enumerated, least=0)
    normalized = switch("normalized", normalized)
    given = real_array("n", n)
    if given.ndim > 1 or 0 in given.shape:
        raise InputError(f"n has shape {tuple(given.shape)}. Pass a number, or a list of them.")
    sizes = [whole_number("n", size) for size in given.reshape(-1).tolist()]
    if max(sizes) > 2**53:
        raise InputError(f"n={max(sizes):g} is too large to count in float64. Pass a smaller n.")
    named = _named_rules(rules, normalized)
    source = experiment(prior._draws if isinstance(prior, Ensemble) else prior, X)
    score = partial(rule_errors, simulations=simulations, max_enumerated=max_enumerated, seed=seed)
    trials = [score([*named.values()], source, n, delta, normalized=normalized) for n in sizes]

    n = np.array(sizes) if given.ndim else sizes[0]
    *means, optimal = (
        _shaped_like(n, [t.mean(t.errors[row]) for t in trials]) for row in range(len(named) + 1)
    )
    by_name = dict(zip(named, means, strict=True))
    warnings = tuple(
        f"The risk of {name!r} is infinite: on some data its prediction and the truth differ too "
        "much in their zeros or tails. Every rule has finite risk for 0 < δ < 1."
        for name, mean in by_name.items()
        if np.isinf(mean.value).any()
    )
    return Risk(
        n,
        delta,
        {name: mean.value for name, mean in by_name.items()},
        {name: mean.standard_error for name, mean in by_name.items()},
        optimal,
        "exact" if all(t.kind == "exact" for t in trials) else "estimate",
        seed,
        warnings,
        _trials=trials,
    )


def _named_rules(rules: Any, normalized: bool) -> dict[str, Rule]:
    given = rules if isinstance(rules, Mapping) else {getattr(rules, "__name__", "rule"): rules}
    if not given or not all(callable(r) or isinstance(r, numbers.Real) for r in given.values()):
        raise InputError(
            "rules holds no usable rules. Pass a dict from names to functions of data."
        )
    return {
        str(k): partial(_prediction, str(k), r, normalized)
        if callable(r)
        else real_number(str(k), r)
        for k, r in given.items()
    }


def _prediction(
    name: str,
    rule: Callable[[Any], Any],
    normalized: bool,
    data: Any,
    support: str,
    shape: tuple[int, ...],
) -> Measure:
    try:
        # A copy, so that one rule cannot change the data of the next.
        returned = rule(copy.deepcopy(data))
    except Exception as error:
        with np.printoptions(threshold=8, edgeitems=2):
            raise InputError(
                f"The rule {name!r} fails on the data {data}, with {type(error).__name__}: "
                f"{error}. Make it return a prediction for every data set."
            ) from error
    subject = f"The prediction of {name!r}"
    q, origin = as_prediction(subject, returned)
    check_comparable(subject, q.law, support, shape)
    if normalized:
        check_normalised(subject, q, origin)
    return q


def _shaped_like(n: Any, means: list[Measured]) -> Measured:
    return Measured(*np.array(means).T) if np.ndim(n) else means[0]

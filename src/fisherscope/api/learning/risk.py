"""The risk of a learning rule, before any data are seen."""

import copy
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.api.estimates.predictions import as_prediction, check_comparable, check_normalised
from fisherscope.api.learning.experiments import CountExperiment, Experiment, experiment
from fisherscope.api.learning.risk_result import Risk, RuleErrors, shaped_like
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number, switch, whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.divergences.laws import joined
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.generalization.errors import excess_error, irreducible_error, normalised
from fisherscope.generalization.posterior import Measure, Posterior, delta_average
from fisherscope.numerics.count_vectors import count_vectors, number_of_count_vectors
from fisherscope.numerics.real_arrays import Origin, in_range, real_array

_VALUES_AT_ONCE, _DATASETS_AT_ONCE = 2**22, 1024
Rule = Callable[[Any], Any] | float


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
    named, source = _named_rules(rules), experiment(prior, X)

    trials = []
    for size in sizes:
        counts, probabilities = _enumerated(source, size, max_enumerated)
        total = simulations if counts is None else len(counts)
        values = source.values_a_dataset(size)
        require_memory(32 * values, job=f"A data set of n={size:,}", remedy="Pass a smaller n.")
        step, errors = max(1, min(_DATASETS_AT_ONCE, _VALUES_AT_ONCE // values)), []
        with task(f"Risk at n = {size:,}", total) as advance:
            for start in range(0, total, step):
                datasets = [
                    source.simulated(size, generator(seed, size, i))
                    if counts is None
                    else counts[i]
                    for i in range(start, min(total, start + step))
                ]
                errors.append(_errors(named, source, datasets, delta, normalized))
                advance(len(datasets))
        found = np.concatenate(errors, 1)
        if counts is None and not 0 < delta < 1 and (rare := source.lopsided(size)):
            # One infinite error on data that can occur makes the mean infinite.
            found[np.isinf(_errors(named, source, rare, delta, normalized)).any(1)] = np.inf
        trials.append(RuleErrors(found, probabilities))

    n = np.array(sizes) if given.ndim else sizes[0]
    *means, optimal = (
        shaped_like(n, [t.mean(t.errors[row]) for t in trials]) for row in range(len(named) + 1)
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


def _named_rules(rules: Any) -> dict[str, Rule]:
    given = rules if isinstance(rules, Mapping) else {getattr(rules, "__name__", "rule"): rules}
    if not given or not all(callable(r) or isinstance(r, numbers.Real) for r in given.values()):
        raise InputError(
            "rules holds no usable rules. Pass a dict from names to functions of data."
        )
    return {str(k): r if callable(r) else real_number(str(k), r) for k, r in given.items()}


def _enumerated(source: Experiment, n: int, most: int) -> tuple[Any, Any]:
    """Return every possible count vector and its probability, or two Nones if there are many."""
    if not isinstance(source, CountExperiment):
        return None, None
    if number_of_count_vectors(n, source.categories) > most:
        return None, None
    require_memory(
        80 * source.categories * number_of_count_vectors(n, source.categories),
        job=f"Listing every data set of n={n:,}",
        remedy="Lower max_enumerated.",
    )
    return source.enumerated(count_vectors(n, source.categories))


def _errors(
    rules: dict[str, Rule],
    source: Experiment,
    datasets: Sequence[Any],
    delta: float,
    normalized: bool,
) -> np.ndarray:
    """Return E_δ(q|z) for each rule and data set, and last for the δ-estimate."""
    posteriors = source.posteriors(datasets)
    parts = [_detached_average(posterior, delta) for posterior in posteriors]
    with torch.no_grad():
        least = torch.cat(
            [
                irreducible_error(posterior, part, delta, normalized=normalized)
                for posterior, part in zip(posteriors, parts, strict=True)
            ]
        )
    average, errors = _concatenated(parts), []
    for name, rule in rules.items():
        if callable(rule):
            predictions = [_prediction(name, rule, data) for data in datasets]
            excess = _excess(name, predictions, average, delta, normalized)
        else:
            own = _concatenated([_detached_average(posterior, rule) for posterior in posteriors])
            q = normalised(own) if normalized else own
            excess = excess_error(average, q, delta, normalized=normalized)
        errors.append(least + excess)
    return (
        in_range(torch.stack([*errors, least]))
        .reshape(len(rules) + 1, len(datasets), -1)
        .mean(2)
        .cpu()
        .numpy()
    )


@torch.no_grad()
def _detached_average(posterior: Posterior, delta: float) -> Measure:
    return delta_average(posterior, delta)


def _concatenated(parts: list[Measure]) -> Measure:
    law = joined([part.law for part in parts], torch.cat)
    return Measure(law, torch.cat([part.log_mass for part in parts]))


def _prediction(name: str, rule: Callable[[Any], Any], data: Any) -> tuple[Measure, Origin]:
    try:
        # A copy, so that one rule cannot change the data of the next.
        returned = rule(copy.deepcopy(data))
    except Exception as error:
        with np.printoptions(threshold=8, edgeitems=2):
            raise InputError(
                f"The rule {name!r} fails on the data {data}, with {type(error).__name__}: "
                f"{error}. Make it return a prediction for every data set."
            ) from error
    return as_prediction(f"The prediction of {name!r}", returned)


@torch.no_grad()
def _excess(
    name: str,
    predictions: list[tuple[Measure, Origin]],
    average: Measure,
    delta: float,
    normalized: bool,
) -> Tensor:
    """Score together all the predictions that have one form."""
    groups = defaultdict(list)
    for index, (q, _) in enumerate(predictions):
        groups[q.law.layout].append(index)
    shape, excess = average.law.shape[1:], torch.empty_like(average.log_mass)
    for rows in groups.values():
        qs, origin = [predictions[row][0] for row in rows], predictions[rows[0]][1]
        check_comparable(f"The prediction of {name!r}", qs[0].law, average.law.support, shape)
        law = joined([q.law.expanded(shape) for q in qs]).to(excess.device)
        together = Measure(law, torch.stack([q.log_mass.expand(shape) for q in qs]).to(excess))
        if normalized:
            check_normalised(f"The prediction of {name!r}", together, origin)
        own = Measure(average.law.indexed(rows), average.log_mass[rows])
        excess[rows] = excess_error(own, together, delta, normalized=normalized)
    return excess

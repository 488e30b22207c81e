"""The choice of a method for the integral, and of how much work it may do."""

from dataclasses import replace

from fisherscope.core.errors import InputError
from fisherscope.core.spectra import AUTO, PLAIN, QUADRATURE, SMC, SOBOL, Sample
from fisherscope.dimension.blocks import operations, region_of
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.integral import quadrature
from fisherscope.dimension.integral.islands import has_rare_traces
from fisherscope.dimension.integral.problem import Integral, relative_error
from fisherscope.dimension.integral.smc import least_cost, sample_by_smc
from fisherscope.dimension.integral.uniform import UniformDraws
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

# A few minutes on one core.
_DEFAULT_OPERATIONS = 6e12
# Uniform draws lose to the sampler once they waste this much, and their tail is then unseen.
_LEAST_EFFICIENCY = 0.01


def integrate(
    engine: Engine,
    domain: Box | Ball,
    resolutions: tuple[float, ...],
    method: str,
    effort: Effort,
    runner: Runner,
) -> tuple[Sample, int]:
    """Return weighted spectra over the domain, and the number of Fisher matrices that it took."""
    region, tolerance = region_of(domain, engine), effort.integral_tolerance or 0
    default = int(min(500_000, max(32, _DEFAULT_OPERATIONS / operations(engine))))
    with effort.integrating(default) as budget:
        problem = Integral(engine, region, resolutions, tolerance, engine.seed, budget, runner)
        return _by_cheapest_method(problem, method), budget.spent


def _by_cheapest_method(problem: Integral, method: str) -> Sample:
    _check_applies(problem, method)
    rules = None
    if method == QUADRATURE or (method == AUTO and _suits_rules(problem)):
        rules = quadrature.refine(problem, share=1 if method == QUADRATURE else 0.5)
    if rules is not None:
        error = relative_error(problem.readings(rules))
        if method == QUADRATURE or error <= max(problem.tolerance, 1e-7):
            return rules
    drawn = _by_drawing(problem, method)
    if rules is None or not drawn.mean_traces.any():
        return rules or drawn
    return drawn if relative_error(problem.readings(drawn)) <= error else rules


def _by_drawing(problem: Integral, method: str) -> Sample:
    draws = UniformDraws(problem, sobol=method != PLAIN)
    if method in (SOBOL, PLAIN) or not _has_exact_matrices(problem.engine):
        return draws.grow()
    if method == SMC:
        sample = draws.grow(give_up=lambda sample: True)
    else:
        sample = draws.grow(give_up=lambda sample: _wants_smc(problem, sample))
    if not sample.mean_traces.any():
        return sample
    met = relative_error(problem.readings(sample)) <= problem.tolerance
    if method == AUTO and (met or not _wants_smc(problem, sample)):
        return sample
    climbed = sample_by_smc(problem, sample)
    if climbed is not None:
        return climbed
    sample = draws.grow()
    warning = "The budget was too small for sequential Monte Carlo, so the draws are uniform."
    warnings = (*sample.spectra.warnings, warning)
    return replace(sample, spectra=replace(sample.spectra, warnings=warnings))


def _wants_smc(problem: Integral, uniform: Sample) -> bool:
    count = len(uniform.log_weights)
    size = min(reading.effective_sample_size for reading in problem.readings(uniform))
    dominated = size < max(4, _LEAST_EFFICIENCY * count)
    affordable = least_cost(problem, uniform) <= problem.budget.affordable()
    return (dominated or has_rare_traces(uniform)) and affordable


def _suits_rules(problem: Integral) -> bool:
    d = problem.engine.d
    return (
        d <= quadrature.MOST_PARAMETERS
        and problem.region.fills_box
        and not problem.engine.sampled
        and quadrature.fewest_evaluations(d) <= problem.budget.evaluations / 2
    )


def _has_exact_matrices(engine: Engine) -> bool:
    """A sampler would climb the noise of sampled labels, or the slack of a bound."""
    return engine.side <= engine.max_rank and not engine.sampled


def _check_applies(problem: Integral, method: str) -> None:
    engine = problem.engine
    if method == SMC and not _has_exact_matrices(engine):
        raise InputError(
            f'method="smc" needs exact Fisher matrices, and these, of side {engine.side:,}, are '
            'bounded or sampled. Raise max_rank, or pass method="auto".'
        )
    if method != QUADRATURE:
        return
    if engine.d > quadrature.MOST_PARAMETERS or not problem.region.fills_box:
        raise InputError(
            f'method="quadrature" needs a whole box of at most {quadrature.MOST_PARAMETERS} '
            'parameters, with no where=. Pass method="auto".'
        )
    fewest = quadrature.fewest_evaluations(engine.d)
    if problem.budget.evaluations < fewest:
        raise InputError(f"The budget is too small for quadrature. Pass {fewest:,} or more.")

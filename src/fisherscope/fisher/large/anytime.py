"""log det(I + cF) of any size, from cheap to costly until it is tight enough.

A small rank comes first. Then comes whichever takes fewest operations of a larger rank, a Cholesky
factor and quadrature. Quadrature's cost is known only as it goes, so it gives way to another route
once it looks dearer.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fisherscope.core.spectra import Spectra
from fisherscope.execution import progress
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import MAX_RANK, Engine
from fisherscope.fisher.large.approach import Approach, OutOfTime, Route, Work
from fisherscope.fisher.large.bracket import LogDet, log_det
from fisherscope.fisher.large.by_products import ByProducts
from fisherscope.fisher.large.by_rows import ByRows
from fisherscope.fisher.large.costs import Costs
from fisherscope.fisher.large.quadrature import (
    MOST_PROBES,
    MOST_STEPS,
    Quadrature,
    QuadratureInterval,
)
from fisherscope.fisher.passes import Passes

TOLERANCE = 0.05
# What to aim for in turn when only a time is given. No run reaches the last.
_EVER_FINER = [TOLERANCE / 4**rung for rung in range(6)]
# The limit of work for each c at the defaults: so many products, or operations if that is more.
_MOST_PRODUCTS, _MOST_OPERATIONS = 400, 1e13
# What quadrature is expected to take, until its own steps can tell.
_USUAL_PRODUCTS, _PILOT_STEPS = 100, 16
# Of two cores. It serves only to warn of a long job before that starts.
_OPERATIONS_A_SECOND = 1.5e11
_AT_LIMIT = (
    f"it stopped at the default limit of work, {_MOST_PRODUCTS} products with F or 1e13 "
    "operations. Pass tolerance= or seconds= to go on."
)
_OUT_OF_TIME = "the time was up. Raise seconds=."
_EXHAUSTED = f"quadrature stops at {MOST_STEPS:,} steps and {MOST_PROBES} probes. Raise max_rank."
_ROUNDED = "the model's rounding allows no better. Use a smaller n, or raise max_rank."


def narrows(engine: Engine, tolerance: float | None, seconds: float | None) -> bool:
    """Whether F is too large to decompose, and more was asked than bounds at a given rank."""
    large = engine.sampled or engine.side > engine.max_rank
    asked = bool(tolerance or seconds or engine.max_rank >= MAX_RANK)
    return large and asked and not (engine.sampled and engine.source.tapes() is None)


class LogDets:
    """log det(I + cF) at the current parameters. Later calls build on the work of earlier ones.

    Args:
        tolerance: How far, as a share of it, the truth may lie from each value. By default 0.05,
            within a limit of work; with `seconds` alone, as little as the time allows.
        seconds: When to return what has been reached. The first look at the inputs always ends.
        normalised: Whether scales are κ, with c = κ·d / tr F, and not c itself.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        tolerance: float | None = None,
        seconds: float | None = None,
        runner: Runner | None = None,
        normalised: bool = False,
    ) -> None:
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._tolerances = [tolerance] if tolerance else _EVER_FINER if seconds else [TOLERANCE]
        self._limited, self._normalised = not (tolerance or seconds), normalised
        self._d, self._work = engine.d, Work(runner or Runner())
        self._intervals: dict[float, LogDet] = {}
        self._approach: Approach | None = None
        self._status, self._left = progress.Status("Narrowing"), 0.0
        self._asked: set[float] = set()
        self._stops: dict[float, str] = {}
        if not (engine.sampled or narrows(engine, tolerance, seconds)):
            self._spectra = engine.spectra(runner=runner)
            return
        passes = Passes(engine, None, self._work)
        costs, rank, seed = Costs.of(passes), engine.max_rank, engine.seed
        usual = _USUAL_PRODUCTS * costs.taped / _OPERATIONS_A_SECOND
        progress.expect(f"{engine.d:,} parameters", min(usual, seconds or math.inf))
        if engine.sampled:
            self._approach = ByProducts(passes, self._work, costs, rank, seed, normalised)
        else:
            # A factor takes no copy, so it reaches further in the memory that eigenvalues take.
            largest = int(math.sqrt(2) * rank) if rank >= MAX_RANK else rank
            self._approach = ByRows(passes, self._work, costs, rank, seed, largest)

    @property
    def spectra(self) -> Spectra:
        """The spectrum, or the guaranteed bounds on it that the work so far gives."""
        return self._spectra if self._approach is None else self._approach.bracket.spectra()

    @property
    def trace_error(self) -> float:
        """The relative half-width of the trace in `spectra`, at 95%."""
        approach = self._approach
        return approach.trace_error if approach and approach.bracket.exact is None else 0.0

    def at(self, scales: Sequence[float]) -> list[LogDet]:
        """Return the log-determinant at each of these positive scales."""
        scales = list(map(float, scales))
        self._asked.update(scales)
        if self._approach is not None and self.spectra.traces[0]:
            with progress.task(self._status, 1.0) as advance, self._share_of_time(1):
                self._follow(advance)
                for tolerance in self._tolerances:
                    with self._share_of_time(3):
                        self._approach.prepare(tolerance)
                    self._narrow(self._approach, sorted(set(scales)), tolerance)
        return list(map(self._best, scales))

    def shortfall(self, scale: float) -> str:
        """Say why the answer at this scale misses the tolerance, or nothing if it does not."""
        found, tolerance = self._best(scale), self._tolerances[0]
        if self._approach is None or found.error <= tolerance:
            return ""
        reached = 100 * (found.upper - found.lower) / (found.upper + found.lower)
        return (
            f"the tolerance of {100 * tolerance:g}% was missed, with a half-width of "
            f"{reached:.2g}%: {self._stops.get(scale, _OUT_OF_TIME)}"
        )

    @property
    def warnings(self) -> list[str]:
        """The shortfall of the worst answer so far, if there is one."""
        worst = max(self._asked, key=lambda scale: self._best(scale).error, default=None)
        said = "" if worst is None else self.shortfall(worst)
        return [f"For the log-determinant, {said}"] if said else []

    def _narrow(self, approach: Approach, scales: list[float], tolerance: float) -> None:
        # Between near neighbours no run is needed, if theirs leave a little slack.
        crowded = any(far < 4 * near for near, far in zip(scales, scales[2:], strict=False))
        probed, tried = set[float](), set[str]()
        while pending := [s for s in scales if s not in probed and self._best(s).error > tolerance]:
            ends = [scale for scale in (scales[-1], scales[0]) if scale in pending]
            scale = ends[0] if ends else pending[len(pending) // 2]
            route = self._cheapest(approach, pending, tolerance, tried)
            runs = _runs(approach, pending)
            self._left = approach.set_up + runs * _USUAL_PRODUCTS * approach.product
            if route is None or route.operations > self._left:
                aim, route = tolerance * (0.7 if crowded and not approach.one_run else 1), None
                with self._share_of_time(runs):
                    route = self._probe(approach, scale, pending, aim, tried)
                self._work.check()
            if route is None:
                probed.add(scale)
            else:
                tried.add(route.name)
                self._show(scale, route.operations)
                route.run()
                self._work.charge(route.operations)

    @contextmanager
    def _share_of_time(self, shares: int) -> Iterator[None]:
        """End the block if it takes more than its share. What it leaves passes to the rest."""
        outer, now = self._work.deadline, time.monotonic()
        self._work.deadline = now + (self._deadline - now) / shares
        with suppress(OutOfTime):
            yield
        self._work.deadline = outer

    def _probe(
        self, approach: Approach, scale: float, pending: list[float], aim: float, tried: set[str]
    ) -> Route | None:
        """Run quadrature until it meets the aim or can do no more, or return a cheaper route."""
        approach.quadrature(self._c(scale))
        start, earlier = self._work.spent, self._intervals.get(scale)
        while True:
            run, view = approach.quadrature(self._c(scale))
            estimate, width, left = run.estimate(view), 0.0, self._left
            if estimate is not None:
                found = self._record(approach, scale, run, estimate, earlier)
                if found.error <= aim and (estimate.trusted or found.kind != "interval"):
                    return None
                width = aim * max(found.value, estimate.reach * aim)
                steps, probes = run.needs(estimate, width)
                left = max(1, steps * probes - run.steps * run.probes) * approach.product
            self._show(scale, left)
            spent = self._work.spent - start
            route = self._cheapest(approach, pending, aim, tried)
            settled = run.steps >= _PILOT_STEPS or run.probes > 1
            if route and settled and route.operations < max(left, spent) * _runs(approach, pending):
                return route
            if self._limited and spent >= self._limit(approach):
                self._stops[scale] = _AT_LIMIT
                return route
            if run.advance(estimate, width):
                continue
            stalled = estimate is not None and estimate.stalled
            if not (stalled and approach.widen()):
                self._stops[scale] = _ROUNDED if stalled else _EXHAUSTED
                return route
            earlier = self._intervals[scale]

    def _record(
        self,
        approach: Approach,
        scale: float,
        run: Quadrature,
        estimate: QuadratureInterval,
        earlier: LogDet | None,
    ) -> LogDet:
        """Return the best answer now. An `earlier` one stands until this run is narrower."""
        lower, upper = estimate.ends
        if earlier and upper - lower > earlier.upper - earlier.lower:
            return self._best(scale)
        self._intervals[scale] = LogDet(estimate.middle, lower, upper, "interval")
        approach.learn(run)
        probes = "1 probe" if run.probes == 1 else f"{run.probes} probes"
        approach.bracket.methods["quadrature"] = f"quadrature on {probes} of {run.steps} steps"
        return self._best(scale)

    def _cheapest(
        self, approach: Approach, scales: list[float], tolerance: float, tried: set[str]
    ) -> Route | None:
        limit = len(scales) * self._limit(approach) if self._limited else math.inf
        limit = min(limit, self._work.affordable(self._deadline))
        routes = approach.routes({self._c(s): self._best(s) for s in scales}, tolerance)
        open_routes = [
            route for route in routes if route.name not in tried and route.operations < limit
        ]
        return min(open_routes, key=lambda route: route.operations, default=None)

    def _limit(self, approach: Approach) -> float:
        return max(_MOST_PRODUCTS * approach.product, _MOST_OPERATIONS)

    def _c(self, scale: float) -> float:
        if not self._normalised:
            return scale
        if self._approach is None:
            return scale * self._d / (float(self._spectra.traces[0]) or 1.0)
        return self._approach.bracket.scale(scale)

    def _guaranteed(self, scale: float) -> LogDet:
        if self._approach is None:
            return log_det(self._spectra, self._c(scale))
        return self._approach.bracket.at(self._c(scale))

    def _best(self, scale: float) -> LogDet:
        """Return the guaranteed bounds, or the interval within them if that says more."""
        sure = self._guaranteed(scale)
        if sure.error <= self._tolerances[-1] or not self._intervals:
            return sure
        own = self._intervals.get(scale)
        lower, upper = (own.lower, own.upper) if own else _between(self._intervals, scale)
        lower, upper = max(lower, sure.lower), min(upper, sure.upper)
        # An empty intersection shows that the probes were among the unlucky 5%.
        if lower > upper or (lower, upper) == (sure.lower, sure.upper):
            return sure
        return LogDet((lower + upper) / 2, lower, upper, "interval")

    def _follow(self, advance: progress.Advance) -> None:
        """Move the bar so that, at the pace so far, it ends with the work thought to be left."""
        ahead = 1.0

        def moved(operations: float) -> None:
            nonlocal ahead
            share = ahead * operations / max(self._left, 2 * operations, 1)
            ahead, self._left = ahead - share, self._left - operations
            advance(share)

        assert self._approach is not None
        self._left = _USUAL_PRODUCTS * self._approach.costs.taped
        self._work.advance = moved

    def _show(self, scale: float, operations: float) -> None:
        found, unit = self._best(scale), math.log(scale) if self._normalised else 1
        name = "Dimension" if self._normalised else "Log-determinant"
        self._status.text = f"{name} {found.lower / unit:,.0f} to {found.upper / unit:,.0f}"
        self._left = min(operations, self._work.affordable(self._deadline))
        self._work.advance(0)


def _runs(approach: Approach, pending: Sequence[float]) -> int:
    """Return about how many runs are to come. Past a few, the rest tend to lie between them."""
    return 1 if approach.one_run else min(len(pending), 3)


def _between(known: dict[float, LogDet], scale: float) -> tuple[float, float]:
    """Return what the nearest scales imply: log det(I + cF) is concave in c and convex in log c."""
    below = max((near for near in known if near < scale), default=0.0)
    above = min((far for far in known if far > scale), default=math.inf)
    if math.isinf(above):
        return known[below].lower, known[below].upper * scale / below
    if not below:
        return known[above].lower * scale / above, known[above].upper
    first, second = known[below], known[above]
    along = (scale - below) / (above - below)
    along_logs = math.log(scale / below) / math.log(above / below)
    return (
        first.lower + along * (second.lower - first.lower),
        first.upper + along_logs * (second.upper - first.upper),
    )

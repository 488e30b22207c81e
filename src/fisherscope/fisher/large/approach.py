"""What the search for a tight log-determinant asks of a model, and the work that it may spend."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fisherscope.execution.fingerprint import digest
from fisherscope.execution.runner import Job, Runner, Sums, Totals
from fisherscope.fisher.large.bracket import Bracket, LogDet
from fisherscope.fisher.large.costs import Costs
from fisherscope.fisher.large.products import Products, fisher_products, in_float64
from fisherscope.fisher.large.quadrature import Quadrature, View
from fisherscope.fisher.passes import Passes


class OutOfTime(Exception):
    """The step in progress is dropped. What the earlier ones reached stands."""


class Work(Runner):
    """Counts operations, and ends any pass of the runner that it wraps at a deadline.

    Attributes:
        advance: Told of all operations done.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner, self._start = runner, time.monotonic()
        self.deadline, self.spent = math.inf, 0.0
        self.advance: Callable[[float], None] = lambda operations: None

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Totals:
        return self._runner.total(stage, job, shared, self._in_time(parts))

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        return self._runner.each(stage, job, shared, self._in_time(parts))

    def check(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def charge(self, operations: float) -> None:
        self.spent += operations
        self.advance(operations)

    def affordable(self, deadline: float) -> float:
        """Return how many operations would end by then, at the pace so far."""
        now = time.monotonic()
        return (deadline - now) * max(self.spent, 1) / max(now - self._start, 1e-6)

    def _in_time(self, parts: Iterable[Any]) -> Iterator[Any]:
        for part in parts:
            self.check()
            yield part


class Route(NamedTuple):
    """Work that should close the guaranteed bracket."""

    name: str
    operations: float
    run: Callable[[], None]


class Approach(ABC):
    """The routes that one kind of Fisher matrix offers. Making one takes a first, cheap look.

    Attributes:
        bracket: All that is guaranteed so far.
        set_up: The operations that quadrature would take before its first step.
        trace_error: The relative half-width of the bracket's trace, if that is sampled.
        one_run: Whether the same probes serve every c.
    """

    bracket: Bracket
    set_up = trace_error = 0.0
    one_run = False

    def __init__(self, passes: Passes, work: Work, costs: Costs, max_rank: int, seed: int) -> None:
        self.passes, self.source, self.work, self.costs = passes, passes.source, work, costs
        self.max_rank, self.seed = max_rank, seed
        self._fisher: Products | None = None

    @property
    def fisher(self) -> Products:
        if self._fisher is None:
            self._fisher = fisher_products(self.passes)
        return self._fisher

    @property
    def product(self) -> float:
        """The operations of one product with F."""
        return self.costs.product(self.fisher)

    def multiply(self, vectors: Tensor) -> Tensor:
        """Return F·v for each of the vectors (k, d), as work that counts."""
        self.work.check()
        # Lanczos steps amplify any difference, so a stored product serves that very vector alone.
        name = digest(vectors[:, :: 1 + self.source.d // 2**16], vectors.sum(dim=1))
        found = self.fisher(vectors, f"product in {self.fisher.dtype} with {name}")
        self.work.charge(len(vectors) * self.product)
        return found

    def scoped(self, name: str, **changes: Any) -> Passes:
        """Return passes whose stages have names of their own in a checkpoint."""
        return replace(self.passes, name=f"{self.passes.name}{name}: ", **changes)

    def widen(self) -> bool:
        """Change to float64 products, and return whether that was a change."""
        wider = None if self.fisher.dtype == torch.float64 else in_float64(self.passes)
        self._fisher = wider or self._fisher
        return wider is not None

    def prepare(self, tolerance: float) -> None:  # noqa: B027
        """Do what is cheap, and of use to every route."""

    def learn(self, run: Quadrature) -> None:  # noqa: B027
        """Add to the bracket whatever the probes guarantee."""

    @abstractmethod
    def routes(self, known: Mapping[float, LogDet], tolerance: float) -> Iterator[Route]:
        """Yield the routes that could meet the tolerance, given what is known at each c."""

    @abstractmethod
    def quadrature(self, scale: float) -> tuple[Quadrature, View]:
        """Return the probes for this c, as far as they have got, and how to read them."""

"""How closely a job should be done, and how much work it may still do."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fisherscope.core.arguments import real_number, whole_number
from fisherscope.execution.progress import Advance, task

_DEFAULT_TOLERANCE = 0.01


class OutOfBudget(Exception):
    """The round in progress cannot finish. Its caller keeps the rounds that did."""


@dataclass
class Budget:
    """Counts Fisher matrices and seconds. Only the seconds can differ between two runs.

    Attributes:
        evaluations: The most Fisher matrices to form; one with its gradient counts as three.
        seconds: The most wall-clock time to take.
        advance: Told of all work done.
        spent: The evaluations so far.
    """

    evaluations: float
    seconds: float = math.inf
    advance: Advance = lambda amount: None
    spent: int = 0
    _start: float = field(default_factory=time.monotonic)

    def affordable(self) -> float:
        """Return how many more evaluations fit, at the pace so far."""
        left = self.evaluations - self.spent
        if math.isinf(self.seconds) or not self.spent:
            return left
        elapsed = max(time.monotonic() - self._start, 1e-6)
        return max(0, min(left, 0.9 * (self.seconds - elapsed) * self.spent / elapsed))

    def require(self, evaluations: float) -> None:
        """Raise `OutOfBudget` if this many more would not fit, or the time is up."""
        late = time.monotonic() - self._start > self.seconds
        if late or self.spent + evaluations > self.evaluations:
            raise OutOfBudget

    def charge(self, evaluations: int) -> None:
        self.spent += evaluations
        self.advance(evaluations)


@dataclass
class Effort:
    """The user's `tolerance`, `budget` and `seconds`, checked. None is for one not given."""

    tolerance: float | None = None
    budget: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            self.tolerance = real_number("tolerance", self.tolerance, above=0)
        if self.budget is not None:
            self.budget = whole_number("budget", self.budget)
        if self.seconds is not None:
            self.seconds = real_number("seconds", self.seconds, above=0)

    @property
    def integral_tolerance(self) -> float | None:
        """What an integral aims for. None if it is to spend its budget or its time."""
        return self.tolerance or (None if self.budget or self.seconds else _DEFAULT_TOLERANCE)

    @contextmanager
    def integrating(self, default_evaluations: int) -> Iterator[Budget]:
        """Start an integral's clock and its progress bar."""
        evaluations = self.budget or (math.inf if self.seconds else default_evaluations)
        with task("Integrating", None if self.integral_tolerance else self.budget) as advance:
            yield Budget(evaluations, self.seconds or math.inf, advance)

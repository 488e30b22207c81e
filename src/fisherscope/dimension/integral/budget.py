"""How much work an integral may still do."""

import math
import time
from dataclasses import dataclass, field

from fisherscope.execution.progress import Advance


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

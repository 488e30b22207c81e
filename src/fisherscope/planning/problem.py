"""What is asked of a plan, and what comes back."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fisherscope.planning.criterion import Choice
from fisherscope.planning.information import Sites

# From θ to a quantity's gradient, shape (d,), and that gradient's relative error.
Gradient = Callable[[np.ndarray], tuple[np.ndarray, float]]


@dataclass(frozen=True)
class Problem:
    """What is asked.

    Attributes:
        prior: The precision of each parameter, shape (d,).
        goals: The quantities to determine, by name. With none, all the parameters.
        thetas: The values of the parameters to plan for. None stands for the current ones.
    """

    candidates: Sites
    measured: Sites | None
    prior: np.ndarray
    goals: Mapping[str, Gradient]
    thetas: Sequence[Tensor | None]
    names: Sequence[str]
    count: int
    repeats: bool

    def gradients(self, theta: Tensor | None) -> tuple[np.ndarray, float]:
        """Return the goals' gradients, shape (goals, d), and their largest relative error."""
        if not self.goals:
            return np.empty((0, len(self.prior))), 1e-11
        at = (self.candidates.source.current() if theta is None else theta).numpy()
        rows, errors = zip(*(gradient(at) for gradient in self.goals.values()), strict=True)
        return np.array(rows), max(1e-11, 10 * max(errors))


@dataclass(frozen=True)
class Solution:
    """A plan and what it achieves.

    Attributes:
        counts: How often each candidate is observed.
        efficiency: A lower bound on its ratio to the best plan.
        gain: The rise in ½ log det of the information about the goal. Infinite from none.
        worth: What one more observation of each candidate would add after the plan, in nats.
        errors: Returns those of the parameters, then the goals, shape (draws, d + goals).
        errors_before: The same without the plan, where something is known and they are cheap.
    """

    counts: np.ndarray
    efficiency: float
    gain: float
    worth: np.ndarray
    method: str
    errors: Callable[[], np.ndarray]
    errors_before: np.ndarray | None
    warnings: tuple[str, ...]


def efficiency(choice: Choice, base: float, goals: float) -> float:
    """Return a lower bound on the ratio of the information, and also of the gain if it has one."""
    shortfall = max(choice.ceiling - choice.value, 0.0)
    of_gain = 1 - shortfall / (choice.ceiling - base) if shortfall > 1e-12 else 1.0
    return max(0.0, min(math.exp(-shortfall / goals), of_gain))

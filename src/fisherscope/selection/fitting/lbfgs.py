"""L-BFGS on many independent problems at once, so that they share each pass over the data."""

from collections.abc import Callable

import numpy as np

# Takes the points of some problems, (k, d), and their indices. Returns values and gradients.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Preconditioner = Callable[[np.ndarray], np.ndarray]

_MEMORY = 10
_ARMIJO = 1e-4


def minimize(
    objective: Objective,
    start: np.ndarray,
    *,
    tolerance: float,
    max_steps: int,
    patience: int = 1,
    precondition: Preconditioner | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each problem's minimum, shape (problems, d), and whether it was reached.

    A step is one evaluation. A problem whose trial point fails tries a shorter step while the
    others move on, so none waits for another's line search.

    Args:
        objective: May return infinity or NaN at a trial point.
        start: Shape (problems, d).
        tolerance: A problem is solved once the decrease that its next step promises has stayed
            below this, or below the rounding of its value, `patience` times running.
        max_steps: The most evaluations.
        patience: See `tolerance`.
        precondition: Multiplies rows by an approximate inverse Hessian.
    """
    solution, solved = start.copy(), np.zeros(len(start), bool)
    active = np.arange(len(start))
    point = start.copy()
    value, gradient = objective(point, active)
    history = _History(gradient, precondition)
    length, quiet = np.ones(len(point), point.dtype), np.zeros(len(point), int)
    direction = history.direction(gradient)
    rounding = np.finfo(point.dtype).eps

    for _ in range(max_steps):
        promise = -length * np.vecdot(gradient, direction)
        quiet = np.where(promise <= tolerance + rounding * np.abs(value), quiet + 1, 0)
        if (done := quiet >= patience).any():
            solution[active[done]], solved[active[done]] = point[done], True
            if done.all():
                return solution, solved
            state = (active, point, value, gradient, length, quiet, direction, promise)
            active, point, value, gradient, length, quiet, direction, promise = (
                part[~done] for part in state
            )
            history.keep(~done)
        move = length[:, None] * direction
        with np.errstate(over="ignore", invalid="ignore"):
            new_value, new_gradient = objective(point + move, active)
        accepted = (new_value <= value - _ARMIJO * promise) & np.isfinite(new_gradient).all(axis=1)
        move[~accepted], new_gradient[~accepted] = 0, gradient[~accepted]
        history.add(move, new_gradient - gradient)
        point += move
        value, gradient = np.where(accepted, new_value, value), new_gradient
        direction[accepted] = history.direction(gradient)[accepted]
        length = np.where(accepted, 1, length / 4)
    solution[active] = point
    return solution, solved


class _History:
    """Each problem's latest moves and changes of gradient. An unusable pair has zero weight."""

    def __init__(self, gradient: np.ndarray, precondition: Preconditioner | None) -> None:
        self.pairs: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.precondition = precondition
        self.scale = 1 / np.maximum(np.linalg.norm(gradient, axis=1), 1)

    def add(self, move: np.ndarray, change: np.ndarray) -> None:
        curvature, size = np.vecdot(move, change), np.vecdot(change, change)
        usable = curvature > 1e-9 * np.sqrt(size) * np.linalg.norm(move, axis=1) + 1e-30
        weight = np.divide(1, curvature, out=np.zeros_like(curvature), where=usable)
        # Where the surface bends down, a longer step is the way out.
        self.scale[move.any(axis=1) & ~usable] *= 2
        np.divide(curvature, size, out=self.scale, where=usable & (size > 0))
        if usable.any():
            self.pairs = [*self.pairs[1 - _MEMORY :], (move, change, weight)]

    def keep(self, kept: np.ndarray) -> None:
        self.pairs = [(move[kept], change[kept], w[kept]) for move, change, w in self.pairs]
        self.scale = self.scale[kept]

    def direction(self, gradient: np.ndarray) -> np.ndarray:
        vector, alphas = -gradient, []
        for move, change, weight in reversed(self.pairs):
            alphas.append(weight * np.vecdot(move, vector))
            vector -= alphas[-1][:, None] * change
        vector = self.precondition(vector) if self.precondition else vector * self.scale[:, None]
        for (move, change, weight), alpha in zip(self.pairs, reversed(alphas), strict=True):
            vector += (alpha - weight * np.vecdot(change, vector))[:, None] * move
        return vector

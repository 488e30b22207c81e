"""Models that differentiate themselves, such as curves and quantum circuits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.families.base import Family, check_outputs, root_operator
from fisherscope.families.names import as_family


class RowModel(ABC):
    """A model that gives its own outputs and their derivatives. Every verb takes one.

    The engine chunks draws and inputs to fit memory, so the methods need not. They take `thetas`,
    float64 with shape (draws, d), and `inputs` with shape (inputs, ...), or None for one input
    that holds nothing. They return float64. Instances are pickled.

    Attributes:
        d: The number of parameters.
        theta: The current parameters, shape (d,), or None if the model holds none.
        names: One for each parameter. Neighbours such as "w[0]" and "w[1]" form the array "w".
        family: What the outputs mean.
        engine: The name of the method, for the result.
        rows_per_input: The third axis of `rows`.
        bytes_per_pair: The memory that one more pair of a draw and an input adds to `rows`.
        noise: The absolute error of an entry of `rows`, which sets the noise floor.
        bounds: The lower and upper limits of the parameters, each shape (d,), if it has any.
        by_differences: Whether `jacobians` runs the model many times for each parameter.
        warnings: What the result should say. The methods may add to it.
        thread_safe: Whether several threads may ask for rows at once.
    """

    d: int
    theta: Tensor | None
    names: Sequence[str]
    family: Family
    engine: str
    rows_per_input: int
    bytes_per_pair: int
    noise: float
    warnings: list[str]
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    thread_safe: bool = False
    by_differences: bool = False
    device: torch.device = torch.device("cpu")

    @abstractmethod
    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the outputs (draws, inputs, positions, k), and derivatives with a last axis d."""

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        """Return shape (draws, inputs, positions, k). Override it if that is cheaper alone."""
        return self.jacobians(thetas, inputs)[0]

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        """Return J, shape (draws, inputs, rows_per_input, d), with F = mean over inputs of JᵀJ."""
        outputs, derivatives = self.jacobians(thetas, inputs)
        self.warnings += [w for w in check_outputs(self.family, outputs) if w not in self.warnings]
        rows = root_operator(self.family, outputs).push(derivatives.movedim(-1, 0))
        return rows.movedim(0, -1).flatten(2, 3)

    def measured_rows(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return `rows`, and a bound on the length of each column's error, shape (draws, d)."""
        rows = self.rows(thetas, inputs)
        length = self.noise * (rows.shape[1] * rows.shape[2]) ** 0.5
        return rows, rows.new_full((len(rows), self.d), length)

    def on_inputs(self, X: Any) -> tuple["RowModel", Any]:
        """Return the model that serves other inputs, and those as it takes them."""
        return self, X

    def with_family(self, family: str | Family) -> "RowModel":
        """Return the model under the `family=` that the user passed, leaving this one as it is."""
        require_own_family(as_family(family).name, self.family.name)
        return self


def require_own_family(asked: str, own: str) -> None:
    if asked != own:
        raise InputError(
            f"family={asked!r} does not fit this model, whose own family is {own!r}. "
            "Leave family= out."
        )

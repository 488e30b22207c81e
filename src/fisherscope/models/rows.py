"""Models that differentiate themselves, such as quantum circuits."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class RowModel(ABC):
    """A model that gives its own Jacobian rows J, scaled so that F = mean over inputs of JᵀJ.

    The engine chunks draws and inputs to fit memory, so `rows` need not. Instances are pickled.

    Attributes:
        d: The number of parameters.
        theta: The current parameters, shape (d,), or None if the model holds none.
        engine: The name of the method, for the result.
        rows_per_input: The third axis of `rows`.
        bytes_per_pair: The memory that one more pair of a draw and an input adds to `rows`.
        noise: The absolute rounding error of an entry of `rows`, which sets the noise floor.
        warnings: What the result should say. `rows` may add to it.
    """

    d: int
    theta: Tensor | None
    engine: str
    rows_per_input: int
    bytes_per_pair: int
    noise: float
    warnings: list[str]
    device: torch.device = torch.device("cpu")

    @abstractmethod
    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        """Return the rows at each pair of a draw and an input.

        Args:
            thetas: Float64, shape (draws, d).
            inputs: Float64, shape (inputs, ...), or None for a model with no inputs.

        Returns:
            Float64, shape (draws, inputs, rows_per_input, d), with one input for None.
        """

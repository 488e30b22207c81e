"""A domain with a volume, once the number of parameters is known."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor


class Region(ABC):
    """The image of a standard normal vector, which is how samplers see a box or a ball.

    Attributes:
        d: The number of parameters.
        constrained: Whether `allows` can be false.
    """

    d: int
    constrained: bool = False

    @abstractmethod
    def place(self, normals: Tensor) -> Tensor:
        """Map standard normal rows, shape (draws, d), smoothly to uniform parameter values."""

    def allows(self, thetas: Tensor) -> np.ndarray:
        """Return which rows satisfy the constraint, shape (draws,)."""
        return np.ones(len(thetas), dtype=bool)

    def limits(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the two corners if the region is a whole box, which quadrature needs."""
        return None

    def admits(self, normals: np.ndarray) -> np.ndarray:
        """Return which rows of `normals` are placed inside the constraint."""
        if not self.constrained:
            return np.ones(len(normals), dtype=bool)
        return self.allows(self.place(torch.from_numpy(normals)))

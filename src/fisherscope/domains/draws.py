"""A finite list of parameter values."""

from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.domains.base import finite_array


class Draws:
    """The given parameter values, equally weighted. The result is exact for them.

    Args:
        thetas: Shape (draws, d), over the selected trainable parameters in the order of
            `model.parameters()`, each flattened row-major.

    Examples:
        >>> import fisherscope as fs
        >>> fs.Draws([[0.0, 1.0], [0.5, 2.0], [1.0, 3.0]])
        Draws(3 × 2)
    """

    def __init__(self, thetas: Any) -> None:
        self.thetas = finite_array("Draws", thetas)
        if self.thetas.ndim != 2 or not self.thetas.size:
            raise InputError(
                f"Draws has shape {self.thetas.shape}. Pass an array (draws, d) that is not "
                "empty; for one vector, pass [theta]."
            )

    def _rows(self, d: int) -> Tensor:
        """Return the draws for a model with d parameters, shape (draws, d)."""
        if self.thetas.shape[1] != d:
            raise InputError(
                f"Draws has shape {self.thetas.shape}, and the model has {d:,} selected "
                f"parameters. Pass an array (draws, {d})."
            )
        return torch.tensor(self.thetas)

    def __repr__(self) -> str:
        return "Draws({:,} × {:,})".format(*self.thetas.shape)

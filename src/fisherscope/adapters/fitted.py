"""What the scikit-learn and statsmodels adapters share: a fitted predictor, rebuilt in torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fisherscope.adapters.adapted import Adapted
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.execution.memory import require_memory
from fisherscope.models.function import linear_layer

UNIT_DISPERSION = (
    "The fit holds no dispersion, so it is taken as 1. That leaves the effective dimension as it "
    "is, but scales the Fisher matrix, and so a Laplace posterior's covariance."
)


@dataclass(frozen=True)
class Fitted(Adapted):
    """An adapted estimator, with what its fit says about a posterior.

    Attributes:
        penalty: For each parameter, the precision of the Gaussian prior that the fit's penalty
            stands for, at unit noise and with X as the training rows. None if it is not Gaussian.
        knows_noise: False if the family is Gaussian and the fit holds no noise variance.
    """

    penalty: np.ndarray | None = None
    knows_noise: bool = True


class Predictor(nn.Module):
    """Linear layers, with an activation between them and a fixed function after the last.

    Its parameters are `layers.0.weight`, `layers.0.bias` and so on, in float64.
    """

    def __init__(
        self,
        weights: Sequence[np.ndarray],
        biases: Sequence[np.ndarray | None],
        *,
        activation: Callable[[Tensor], Tensor] | None = None,
        final: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if not all(
            np.isfinite(values).all() for values in (*weights, *biases) if values is not None
        ):
            raise InputError("The fitted parameters contain NaN or infinity. Fit it again.")
        self.layers = nn.ModuleList(map(linear_layer, weights, biases))
        self.activation, self.final = activation, final

    def forward(self, x: Tensor, offset: Tensor | None = None, weight: Tensor | None = None) -> Any:
        """Return the outputs, shape (inputs, k), followed by the rows' weights if there are any."""
        for depth, layer in enumerate(self.layers):
            x = layer(self.activation(x) if depth and self.activation else x)
        if offset is not None:
            x = x + offset[:, None]
        if self.final is not None:
            x = self.final(x)
        return x if weight is None else torch.cat([x, weight[:, None]], dim=-1)


def dense_design(rows: Any) -> Tensor:
    """Return an array, a data frame or a sparse matrix as a float64 tensor of its own."""
    if hasattr(rows, "toarray"):
        size = 8 * rows.shape[0] * rows.shape[1]
        require_memory(2 * size, job="The design as a dense matrix", remedy="Pass fewer rows.")
        rows = rows.toarray()
    if np.iscomplexobj(rows):
        raise InputError("X is complex. Pass real numbers.")
    design = np.array(rows, np.float64, order="C")
    if not design.size:
        raise InputError("X is empty. Pass at least one row.")
    if not np.isfinite(design).all():
        row = np.flatnonzero(~np.isfinite(design.reshape(len(design), -1)).all(axis=1))[0]
        raise InputError(f"Row {row} of X has a missing or infinite value. Drop or fill it.")
    return torch.from_numpy(design)


def zeroed(coefficients: np.ndarray) -> list[str]:
    """Return a warning if a penalty has set coefficients to zero."""
    zeros = int((coefficients == 0).sum())
    warning = (
        f"The fit set {zeros} of its coefficients to exactly zero, and they count as parameters "
        "like the rest. To leave them out, fit again without their columns."
    )
    return [warning] if zeros else []


@contextmanager
def rejections_explained(library: str) -> Iterator[None]:
    """Turn the library's complaint about X into an `InputError`."""
    try:
        yield
    except (FisherscopeError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{library} cannot predict from X ({cause}). Pass the rows as the model's own "
            "predict takes them."
        ) from error


def check_predictions(ours: Tensor, theirs: Any, *, name: str, tolerance: float) -> None:
    """Refuse a model unless its translation predicts what the library does."""
    found, expected = ours.detach().numpy(), np.asarray(theirs, np.float64)
    if not np.isfinite(expected).all():
        raise InputError(f"{name} predicts NaN or infinity for some row of X. Drop such rows.")
    gap = np.inf
    if found.size == expected.size:
        gap = np.abs(found - expected.reshape(found.shape)).max()
    if not gap <= tolerance * max(np.abs(expected).max(), 1e-3):
        raise UnsupportedError(
            f"The predictions of {name} cannot be reproduced from its parameters: they differ by "
            f"up to {gap:.2g}. Write the model as an fs.FunctionModel instead."
        )

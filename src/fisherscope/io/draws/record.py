"""What a file of draws holds."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class DrawnVariable:
    """One variable of one or more files.

    Attributes:
        values: With shape (chains, draws, ...) if `chained`, and else as it was stored.
        sd: The variable named as the standard deviation, with as many axes as `values`.
        chained: Whether the file itself says which axes are the chains and the draws.
        warnings: What the result should say about the file.
    """

    values: np.ndarray
    sd: np.ndarray | None = None
    chained: bool = False
    warnings: tuple[str, ...] = ()


def with_axes_of(sd: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Pad with trailing axes, so that one standard deviation a draw serves every input."""
    return sd.reshape(sd.shape + (1,) * (values.ndim - sd.ndim))

"""How the number of observations n sets the resolution κ."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherscope.core.arguments import one_of, real_number
from fisherscope.core.errors import InputError

SCALES = ("berezniuk", "abbas")
# Keeps κ times any normalised eigenvalue far from overflow.
_LARGEST_N = 1e100


@dataclass(frozen=True)
class Scale:
    """κ = n/2π for "berezniuk", and κ = γn/(2π ln n) for "abbas"."""

    name: str = "berezniuk"
    gamma: float = 1.0

    def __post_init__(self) -> None:
        one_of("scale", self.name, SCALES)
        object.__setattr__(self, "gamma", real_number("gamma", self.gamma, above=0))
        if not 1e-50 <= self.gamma <= 1:
            raise InputError(f"gamma={self.gamma:g} is out of range. Pass a number in (0, 1].")
        if self.name != "abbas" and self.gamma != 1:
            raise InputError('gamma belongs to the other scale. Pass scale="abbas", or omit it.')

    @property
    def formula(self) -> str:
        if self.name == "berezniuk":
            return "κ = n/2π"
        return f"κ = {'' if self.gamma == 1 else f'{self.gamma:g}'}n/(2π ln n)"

    def resolution(self, n: float) -> float:
        """Return κ, or refuse an n for which it is not above 1."""
        # n/ln n rises again as n falls from e to 1; that branch means nothing.
        if n <= math.e or self._kappa(n) <= 1:
            raise InputError(
                f"n={n:g} is too small: the effective dimension needs {self.formula} above 1. "
                f"Pass n of {math.floor(self.size(1.0)) + 1:,} or more."
            )
        return self._kappa(n)

    def size(self, resolution: float) -> float:
        """Return the n at which κ is `resolution`, which is at least 1."""
        n = 2 * math.pi * resolution / self.gamma
        if self.name == "abbas":
            slope = n
            # A contraction by the factor 1/ln n, which is below 0.55.
            for _ in range(64):
                n = slope * math.log(n)
        return n

    def _kappa(self, n: float) -> float:
        kappa = n / (2 * math.pi)
        return kappa if self.name == "berezniuk" else self.gamma * kappa / math.log(n)


def sample_sizes(n: Any) -> np.ndarray:
    """Return n as a float array, with no axis for one number and one axis for several."""
    if hasattr(n, "tolist"):
        n = n.tolist()
    several = isinstance(n, list | tuple | range)
    if several and not len(n):
        raise InputError("n is empty. Pass a number of observations, or a list of them.")
    sizes = [_sample_size(item) for item in (n if several else [n])]
    return np.array(sizes if several else sizes[0])


def _sample_size(n: Any) -> float:
    if (isinstance(n, int) and abs(n) > _LARGEST_N) or real_number("n", n) > _LARGEST_N:
        raise InputError(f"n is too large to compute with. Pass at most {_LARGEST_N:g}.")
    return float(n)

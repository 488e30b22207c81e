"""Rissanen's approximation, COMP_n ≈ (d/2) log κ + log volume, and how far it can be trusted."""

import math
from dataclasses import replace

import numpy as np

from fisherscope.description.volume import Volume


def dimension_term(d: int, n: np.ndarray | float) -> np.ndarray:
    """Return (d/2) log(n/2π)."""
    return d / 2 * (np.log(n) - math.log(2 * math.pi))


def remainder(volume: Volume, n: np.ndarray | float) -> np.ndarray:
    """Return the rough size of the o(1) term, from the samples whose best fit is on a face.

    For Gaussian means in a box with sides L, in the Fisher metric, COMP_n is Σ log(1 + L·sqrt κ)
    and the approximation is Σ log(L·sqrt κ). This is their difference, with each model's own L.
    """
    return np.log1p(np.multiply.outer(np.sqrt(2 * math.pi / n), volume.thinness)).sum(axis=-1)


def settling_size(n: float, gap: float, extra: int) -> float:
    """Return the size at which a model with `extra` more parameters makes up `gap` nats at n.

    This is the lower-bound sample size of Heck, Moshagen and Erdfelder (2014).
    """
    return n * math.exp(min(2 * gap / extra, 600))


def with_noise(volume: Volume, low: float, high: float, *, own: float, outputs: int) -> Volume:
    """Return the volume of a Gaussian model whose standard deviation σ lies in [low, high].

    F scales as 1/σ², and σ's own information, 2·outputs/σ², is orthogonal to the rest. So the
    integral over σ has a closed form.

    Args:
        volume: That of the means alone, at the standard deviation `own`.
        low, high: Equal if σ is known, and so no parameter.
        outputs: The number of means for each input.
    """
    d = volume.d
    shift, thinness = d * (math.log(own) - math.log(low)), volume.thinness * low / own
    if low < high:
        span = math.log(high) - math.log(low)

        def integral(power: int) -> float:
            """Return ∫ (σ/low)^(-power) dσ/σ."""
            return -math.expm1(-power * span) / power if power else span

        length = math.sqrt(2 * outputs) * integral(d)
        ends = (1 + math.exp(-d * span)) / 2
        thinness = np.append(thinness * integral(d - 1) / integral(d), ends / length)
        shift += math.log(length)
    value, lower, upper = (end + shift for end in (volume.value, volume.lower, volume.upper))
    return replace(
        volume, d=len(thinness), value=value, lower=lower, upper=upper, thinness=thinness
    )

"""Uniform draws from a region, as the standard normal vectors that it maps."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.domains.base import Region

SOBOL_DIMENSIONS = qmc.Sobol.MAXDIM
_BITS = 30
# A constraint that this many candidates in a row all fail is taken to be empty.
_PATIENCE = 2**18


class Points:
    """Independent streams of draws, taken in turn. No draw depends on how many are asked for.

    Args:
        region: Candidates outside its constraint are skipped.
        seed: With a key, it names a stream.
        keys: One for each stream.
        sobol: Whether each stream is a scrambled Sobol sequence, or independent draws.
    """

    def __init__(
        self, region: Region, seed: int, keys: Sequence[tuple[int, ...]], *, sobol: bool
    ) -> None:
        self._region = region
        self._streams = [generator(seed, *key) for key in keys]
        self._sequences = [
            qmc.Sobol(region.d, bits=_BITS, rng=stream) for stream in self._streams if sobol
        ]
        self._waiting = np.empty((0, region.d))
        self._origins = np.empty(0, dtype=np.int64)

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the next draws, shape (count, d), and the index of the stream of each."""
        failures = 0
        while (missing := count - len(self._waiting)) > 0:
            if self._region.constrained:
                missing = max(missing, min(failures + 256, 2**22 // self._region.d))
            normals, origins = self._candidates(-(-missing // len(self._streams)))
            allowed = self._region.admits(normals)
            failures = 0 if allowed.any() else failures + len(allowed)
            if failures >= _PATIENCE or failures * self._region.d >= 2**27:
                raise InputError(
                    f"The domain is empty, or too thin to sample: where was false at {failures:,} "
                    "points in a row. Check the condition, or fit the box more closely around it."
                )
            self._waiting = np.concatenate([self._waiting, normals[allowed]])
            self._origins = np.concatenate([self._origins, origins[allowed]])
        taken = self._waiting[:count], self._origins[:count]
        self._waiting, self._origins = self._waiting[count:], self._origins[count:]
        return taken

    def blocks(self, count: int, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the next `count` draws, `size` at a time."""
        for start in range(0, count, size):
            yield self.take(min(size, count - start))

    def _candidates(self, each: int) -> tuple[np.ndarray, np.ndarray]:
        if self._sequences:
            # SciPy wants a power of two. The half step keeps a point off 0, where Φ⁻¹ is infinite.
            each = 1 << (each - 1).bit_length()
            rows = [ndtri(points.random(each) + 0.5 / 2**_BITS) for points in self._sequences]
        else:
            rows = [stream.standard_normal((each, self._region.d)) for stream in self._streams]
        return np.stack(rows, axis=1).reshape(-1, self._region.d), np.tile(range(len(rows)), each)

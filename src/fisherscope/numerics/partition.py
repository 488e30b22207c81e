"""Cutting work into parts of about one size."""

import itertools
from collections.abc import Iterator, Sequence

import torch

Tile = tuple[slice, ...]

# Half a megabyte of float64: a kernel's few temporaries then stay in the processor's cache.
_CPU_TILE = 2**16
_GPU_TILE = 2**23


def tiles(shape: Sequence[int], device: torch.device, *, depth: int = 1) -> Iterator[Tile]:
    """Yield slices that cover `shape` in cache-sized pieces, if each entry holds `depth` values."""
    size = _CPU_TILE if device.type == "cpu" else _GPU_TILE
    room = max(1, size // depth)
    cuts = []
    for length in reversed(shape):
        step = max(1, min(length, room))
        cuts.append([slice(start, start + step) for start in range(0, length, step)])
        room = room // step if step == length else 1
    return itertools.product(*reversed(cuts))


def even_share(total: int, most: int) -> int:
    """Return the size of the fewest near-equal parts, each at most `most`, that cover `total`."""
    total = max(1, total)
    return -(-total // -(-total // max(1, most)))

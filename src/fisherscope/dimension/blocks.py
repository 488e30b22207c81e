"""Spectra at many parameter values, computed in blocks that a runner can spread or store."""

import json
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from fisherscope.core.spectra import Spectra, from_arrays, joined, to_arrays
from fisherscope.domains.ball import Ball, BallRegion
from fisherscope.domains.base import Region
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import task
from fisherscope.execution.runner import Runner, Scoped, Sums
from fisherscope.fisher.engine import Engine

# About a tenth of a second on one core.
_BLOCK_OPERATIONS = 2e9
# From here one draw takes minutes, so it is worth splitting over its inputs.
_SPLIT_OPERATIONS = 5e12


def operations(engine: Engine) -> float:
    """Return a rough cost of one spectrum. It is not a timing, so it never varies between runs."""
    side = min(engine.side, engine.max_rank)
    return 5e4 + engine.rows * engine.d * (side + 50.0) + 4.0 * side**3


def block_size(engine: Engine, *, effort: float = 1, most: int = 512) -> int:
    """Return how many draws make a block, if each costs `effort` spectra: a power of two."""
    fitting = min(most, _BLOCK_OPERATIONS / (effort * operations(engine)), 2**24 / engine.d)
    return 1 << (max(int(fitting), 1).bit_length() - 1)


def region_of(domain: Box | Ball, engine: Engine) -> Region:
    """Return the domain for this model's number of parameters and, for a ball, its centre."""
    if isinstance(domain, Box):
        return BoxRegion(domain, engine.d)
    return BallRegion(domain, engine.current())


def in_blocks(thetas: Tensor, size: int) -> Iterator[Tensor]:
    """Yield copies, since pickling a view for a worker would send all of `thetas`."""
    return (block.clone() for block in thetas.split(size))


def spectra_in_blocks(
    engine: Engine, runner: Runner, stage: str, blocks: Iterable[Tensor], *, layers: bool = False
) -> Iterator[Spectra]:
    """Yield the spectra of each block of parameter values, in order."""
    if operations(engine) < _SPLIT_OPERATIONS:
        parts = ((block, layers) for block in _primed(engine, blocks))
        yield from map(from_tensors, runner.each(stage, _block_spectra, engine, parts))
        return
    for index, block in enumerate(blocks):
        yield engine.spectra(block, layers=layers, runner=Scoped(runner, f"{stage}/{index}"))


def spectra_at(engine: Engine, runner: Runner, thetas: Tensor, *, layers: bool) -> Spectra:
    """Return the spectra at the rows of `thetas`."""
    require_memory(
        32.0 * len(thetas) * min(engine.side, engine.max_rank),
        job=f"Keeping the spectra of {len(thetas):,} draws",
        remedy="Pass fewer draws, or lower max_rank.",
    )
    parts = []
    blocks = in_blocks(thetas, block_size(engine))
    with task("Draws", len(thetas)) as advance:
        for part in spectra_in_blocks(engine, runner, "draws", blocks, layers=layers):
            parts.append(part)
            advance(len(part.traces))
    return joined(parts)


def to_tensors(spectra: Spectra) -> Sums:
    """Return `spectra` as tensors alone, which is what runners carry."""
    arrays, words = to_arrays(spectra)
    text = torch.frombuffer(bytearray(json.dumps(words).encode()), dtype=torch.uint8)
    return {name: torch.from_numpy(array) for name, array in arrays.items()} | {"words": text}


def from_tensors(tensors: Sums) -> Spectra:
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return from_arrays(arrays, json.loads(arrays["words"].tobytes()))


def _primed(engine: Engine, blocks: Iterable[Tensor]) -> Iterator[Tensor]:
    """Choosing the route here gives workers and resumed runs that of an unbroken local one."""
    for index, block in enumerate(blocks):
        if index == 0 and block_size(engine) > 1:
            engine.choose_route(block[:8])
        yield block


def _block_spectra(engine: Engine, part: tuple[Tensor, bool]) -> Sums:
    thetas, layers = part
    return to_tensors(engine.spectra(thetas, layers=layers))

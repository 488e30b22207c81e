"""What a checkpoint's results depend on, and whether a job is the one that wrote them.

Code has no stable hash, so a model is also known by what it does: its outputs at parameters from
the job's domain. Those are compared as numbers, since another machine rounds them differently.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import FisherscopeError
from fisherscope.core.seeds import GENERIC_POINTS, generator
from fisherscope.dimension.blocks import region_of
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.draws import Draws
from fisherscope.execution.runner import Sums
from fisherscope.families.names import QUANTUM
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.sources.base import Piece, Source

MODEL, OUTPUTS = "model, parameters, data or family", "model's outputs"
# A small model is run at many parameters, to see an edit that changes only part of the domain.
_FEWEST_PROBES, _MOST_PROBES, _PROBING_OPERATIONS = 3, 32, 1e9
# A formula's outputs may be mostly a constant, which hides an edit. The diagonal of F shows it.
_FORMULA_ENTRIES = 2**16
# The projections' weights repeat after this many outputs: a prime, so that no shape lines up.
_PERIOD = 4099
# These arrays of a part measure rounding, so two runs of one model need not agree on them.
_ROUNDING = ("noise", "ceiling", "faces")


def job_identity(engine: Engine, domain: Any, layers: Any = False) -> dict[str, Any]:
    """Return what a job's results depend on, by the name that a refusal should give it."""
    groups, probes = [p.layer for p in engine.source.parameters], _probes(engine, domain)
    sketches = [_sketch(_behaviour(engine.source, theta)) for theta in probes]
    small = engine.rows * engine.d <= _FORMULA_ENTRIES and not engine.sampled
    if small and engine.source.family.name != QUANTUM.name:
        sketches += [
            _sketch(_diagonal(engine.source, t, engine.source.pieces())) for t in probes[-1:]
        ]
    return {
        MODEL: engine.fingerprint(),
        OUTPUTS: sketches,
        "domain": hashlib.sha256(_domain_bytes(domain, engine.d)).hexdigest(),
        "seed": str(engine.seed),
        "max_rank": str(engine.max_rank),
        "layers": str(layers if isinstance(layers, bool | np.bool_) else groups),
    }


def differences(stored: dict[str, Any], identity: dict[str, Any], rounding: float) -> list[str]:
    """Return the names of what differs.

    An identity with no outputs hashed the library's own classes with the model, so a different
    hash there proves nothing.
    """
    found = [name for name in identity if name != OUTPUTS and stored.get(name) != identity[name]]
    if OUTPUTS not in stored:
        return [name for name in found if name != MODEL]
    if found:
        return found
    old, new = stored[OUTPUTS], identity[OUTPUTS]
    same = len(old) == len(new) and all(
        _close(np.array(a), np.array(b), rounding) for a, b in zip(old, new, strict=True)
    )
    return [] if same else [f"{OUTPUTS}, as after an edit of its code"]


def same_part(stored: Sums, fresh: Sums, rounding: float) -> bool:
    """Return whether two runs of one part agree, up to rounding."""
    names = [
        name
        for name, array in stored.items()
        if name in fresh and array.is_floating_point() and not any(w in name for w in _ROUNDING)
    ]
    pairs = ([part[name].numpy(force=True) for part in (stored, fresh)] for name in names)
    return bool(names) and all(_close(old, new, rounding) for old, new in pairs)


def _close(old: np.ndarray, new: np.ndarray, rounding: float) -> bool:
    if old.shape != new.shape:
        return False
    old, new = (np.nan_to_num(array, posinf=0, neginf=0) for array in (old, new))
    allowed = max(1e3 * rounding, 1e-9) * np.abs(old).max(initial=0)
    return bool(np.abs(old - new).max(initial=0) <= allowed)


def _probes(engine: Engine, domain: Any) -> list[Tensor]:
    """Return parameters of the domain or, where that is one point, around it."""
    affordable = _PROBING_OPERATIONS / (engine.rows * engine.d)
    if engine.source.family.name == QUANTUM.name:
        affordable = 0
    count = int(np.clip(affordable, _FEWEST_PROBES, _MOST_PROBES))
    if isinstance(domain, Box | Ball):
        region = region_of(domain, engine)
        normals = _normals(engine.d, None if region.constrained else count)
        return list(region.thetas(normals[region.admits(normals)][:count]))
    thetas = engine.current()[None] if domain is None else domain._rows(engine.d)
    thetas = thetas[np.linspace(0, len(thetas) - 1, count).round().astype(int)]
    # F depends on the derivatives there. Short steps stay where the model is defined.
    sizes = thetas.abs() + (float(thetas.square().mean().sqrt()) or 1.0) / 10
    shares = np.geomspace(0.3, 1e-3, count)[:, None]
    near = list(thetas + sizes * torch.from_numpy(shares * _normals(engine.d, count)))
    return [near[0], *thetas] if domain is not None and len(domain.thetas) >= count else near


def _sketch(batches: Iterator[Tensor]) -> list[float]:
    """Return the length of the values, and two projections; nothing if the model fails there."""
    weights, seen = torch.from_numpy(_normals(_PERIOD, 2)), 0
    sums = torch.zeros(3, dtype=torch.float64)
    with suppress(FisherscopeError), np.errstate(all="ignore"):
        for outputs in batches:
            # Without asinh, a logit that is masked by -1e9 would hide all the others.
            values = outputs.flatten().nan_to_num(0, 0, 0).asinh()
            margins, seen = (seen % _PERIOD, -(seen + len(values)) % _PERIOD), seen + len(values)
            folded = torch.nn.functional.pad(values, margins).view(-1, _PERIOD).sum(dim=0)
            sums += torch.cat([values.square().sum()[None], weights @ folded])
        return [float(sums[0].sqrt()), *sums[1:].tolist()]
    return []


def _behaviour(source: Source, theta: Tensor) -> Iterator[Tensor]:
    if source.family.name != QUANTUM.name:
        yield from (batch.outputs for batch in source.output_batches(theta))
        return
    # No measurement shows a state's phases, so it is known by the diagonal of one input's F.
    piece = next(source.pieces())
    yield from _diagonal(source, theta, [Piece(piece.whole, piece.members[-1:], piece.rows[-1:])])


def _diagonal(source: Source, theta: Tensor, pieces: Iterable[Piece]) -> Iterator[Tensor]:
    total = torch.zeros(source.d, dtype=torch.float64)
    with source.linearizer(theta) as linearize:
        for piece in pieces:
            for index, block in linearize(piece).blocks.items():
                total[source.parameters[index].columns] += block.dense().square().sum(dim=0).cpu()
    yield total


def _domain_bytes(domain: Any, d: int) -> bytes:
    if isinstance(domain, Draws):
        return domain.thetas.tobytes()
    if not isinstance(domain, Box):
        return repr(domain and domain.radius).encode()
    # A constraint is known by its verdicts.
    region = BoxRegion(domain, d)
    verdicts = region.admits(_normals(d)).tobytes() if region.constrained else b""
    return region.low.tobytes() + region.high.tobytes() + verdicts


def _normals(d: int, count: int | None = None) -> np.ndarray:
    return generator(GENERIC_POINTS).standard_normal((count or min(2**14, 2**24 // d + 1), d))

"""What a pass learns besides its matrix, as tensors that add up across batches and machines."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fisherscope.core.phrases import first_few
from fisherscope.execution.runner import Sums

ROUTES = ("layer-wise", "vmap", "loop", "columns")


def noted(
    *, noise: float, used: Tensor, routes: Iterable[str] = (), warnings: Iterable[str] = ()
) -> Sums:
    """Return the notes of one piece.

    Args:
        noise: The sum of the squared rounding errors of its rows.
        used: Whether each parameter affects an output.
        routes: How its derivatives were found.
        warnings: What the result should say.
    """
    flags = [*(f"route:{route}" for route in routes), *(f"warning:{text}" for text in warnings)]
    notes = {"noise": torch.tensor(noise, dtype=torch.float64), "used": used.long()}
    return notes | {flag: torch.ones(()) for flag in flags}


def _flags(notes: Sums, kind: str) -> list[str]:
    return [key.partition(":")[2] for key in notes if key.startswith(f"{kind}:")]


def routes_of(notes: Sums) -> str:
    found = _flags(notes, "route")
    order = {route: place for place, route in enumerate(ROUTES)}
    return " + ".join(sorted(found, key=lambda route: order.get(route, len(order)))) or "none"


def warnings_of(notes: Sums, names: Sequence[str]) -> list[str]:
    warnings = sorted(_flags(notes, "warning"))
    unused = [name for name, used in zip(names, notes["used"].tolist(), strict=True) if not used]
    if unused:
        warnings.append(
            "These parameters affect no output here, and still count in d: "
            f"{first_few(unused, 6)}. Freeze them, or choose others with params=."
        )
    return warnings

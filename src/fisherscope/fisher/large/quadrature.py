"""A 95% interval for log det(I + cF) from products with F alone.

With CCᵀ close to A = I + cF, log det A = log det CCᵀ + tr log(C⁻¹AC⁻ᵀ). Random sign probes estimate
the trace, and Lanczos quadrature brackets what they would give.
"""

import math
import time
from typing import NamedTuple

import numpy as np
import torch

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.seeds import SIGN_PROBES, generator
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Runner
from fisherscope.fisher.blocks.base import DENSE_ENTRIES
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.large.preconditioner import Preconditioned
from fisherscope.fisher.large.products import kept_products, streamed_products
from fisherscope.fisher.passes import Passes
from fisherscope.numerics.lanczos import Lanczos
from fisherscope.numerics.monte_carlo import student_factor

# A Jacobian smaller than this is kept between steps.
_KEEP_BYTES = 2**29
# Where the quadrature gives up, if no time limit ends it first.
_MOST_STEPS, _MOST_PROBES = 2000, 256


class LogDetInterval(NamedTuple):
    """`value` is the middle of the interval; `products` counts the products of F with a vector."""

    value: float
    lower: float
    upper: float
    products: int


def log_det_interval(
    engine: Engine,
    scale: float,
    *,
    guaranteed: tuple[float, float],
    tolerance: float,
    seconds: float | None = None,
    seed: int = 0,
    runner: Runner | None = None,
) -> LogDetInterval:
    """Narrow the `guaranteed` bounds on log det(I + scale·F) at the current parameters.

    It stops once the relative half-width is within `tolerance`, or `seconds` have passed.
    """
    if not isinstance(engine, Engine):
        raise UnsupportedError("This engine gives no products with F. Leave tolerance= out.")
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    interval = LogDetInterval(sum(guaranteed) / 2, *guaranteed, 0)

    def narrow_enough() -> bool:
        return interval.upper - interval.lower <= 2 * tolerance * interval.value

    if narrow_enough():
        return interval
    source = engine.source
    keep = 2 * source.rows * sum(p.row_bytes for p in source.parameters) <= _KEEP_BYTES
    # Where products are dear, more steps buy more than more probes do.
    width = 8 if keep else 4
    require_memory(
        8 * (8 * width * source.d + 3 * min(engine.max_rank * source.d, DENSE_ENTRIES)),
        job="The quadrature",
        remedy="Leave tolerance= out, or choose fewer parameters with params=.",
        device=source.device,
    )
    passes = Passes(engine, None, runner or Runner(), f"scale {scale!r}: ")
    fisher = kept_products(passes) if keep else streamed_products(passes)
    matrix = Preconditioned(passes, fisher, scale, engine.max_rank)
    lowers, uppers, products, steps = np.empty(0), np.empty(0), 0, _MOST_STEPS
    with progress.task("Quadrature") as advance:
        for batch in range(_MOST_PROBES // width):
            random = generator(seed, SIGN_PROBES, batch)
            signs = random.integers(2, size=(width, source.d), dtype=np.int8)
            probes = torch.from_numpy(2 * signs - 1).to(matrix.floor)
            lanczos = Lanczos(matrix.multiply, probes, matrix.floor)
            check = 4 if batch == 0 else steps
            while True:
                lanczos.step()
                advance(1)
                products += width
                late = time.monotonic() > deadline
                if lanczos.steps < check and not late:
                    continue
                if batch and lanczos.steps < steps:  # Too rough to join the earlier probes.
                    return interval._replace(products=products)
                lower, upper = (matrix.known + bound for bound in lanczos.log_bounds())
                ends = _ends(np.append(lowers, lower), np.append(uppers, upper), guaranteed)
                interval = LogDetInterval(sum(ends) / 2, *ends, products)
                if late or narrow_enough():
                    return interval
                if batch or (upper - lower).mean() <= tolerance * interval.value / 2:
                    break
                if lanczos.steps >= _MOST_STEPS:
                    return interval
                check = min(_MOST_STEPS, math.ceil(1.1 * lanczos.steps))
            lowers, uppers, steps = (
                np.append(lowers, lower),
                np.append(uppers, upper),
                lanczos.steps,
            )
    return interval


def _ends(
    lowers: np.ndarray, uppers: np.ndarray, guaranteed: tuple[float, float]
) -> tuple[float, float]:
    """Widen each rule's mean by Student's t, and intersect with what is guaranteed."""
    reach = student_factor(len(lowers)) / math.sqrt(len(lowers))
    lower = max(guaranteed[0], float(lowers.mean() - reach * lowers.std(ddof=1)))
    upper = min(guaranteed[1], float(uppers.mean() + reach * uppers.std(ddof=1)))
    # An empty intersection shows that these probes were among the unlucky 5%.
    return (lower, upper) if lower <= upper else guaranteed

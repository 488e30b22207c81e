"""A 95% interval for log det(I + cF) from products with F alone.

Random sign probes z estimate tr log M by zᵀ log(M) z, and Lanczos quadrature brackets what each
would give. The same run bounds their variance. That is small beside a large log-determinant, so
the products go to the steps of one probe, and further probes are added only where they must be.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.seeds import SIGN_PROBES, generator
from fisherscope.execution.memory import require_memory
from fisherscope.fisher.large.products import Products
from fisherscope.numerics.lanczos import Floor, KrylovProjection, Lanczos, Rules, log_rules
from fisherscope.numerics.monte_carlo import student_factor

MOST_STEPS, MOST_PROBES = 2000, 256
_PROBES_AT_ONCE = 32
# For the Lanczos vectors. It is fixed, so that free memory never changes a result.
_BASIS_BYTES = 2**28
# A variance that rests on fewer eigenvalues than this, over all probes, could be far off.
_LEAST_FREEDOM = 50


class View(NamedTuple):
    """log det(I + cF) = known + tr log(offset·I + scale·M), for the matrix M that is probed.

    `doubt` is the relative 95% half-width of c itself, where that rests on a sampled trace.
    """

    known: float = 0.0
    offset: float = 0.0
    scale: float = 1.0
    doubt: float = 0.0


@dataclass(frozen=True)
class QuadratureInterval:
    """The interval is `middle` ± (`gap` + `reach`).

    Attributes:
        gap: Half the distance between the two rules, which more steps close.
        reach: The sampling error at 95%, which more probes reduce.
        freedom: The degrees of freedom of its estimate.
        latest_gap: That of the probes that can still take steps.
        stalled: Whether the products' rounding keeps those from closing it.
    """

    middle: float
    gap: float
    reach: float
    freedom: float
    latest_gap: float
    stalled: bool

    @property
    def ends(self) -> tuple[float, float]:
        return self.middle - self.gap - self.reach, self.middle + self.gap + self.reach

    @property
    def trusted(self) -> bool:
        return self.freedom >= _LEAST_FREEDOM


class Quadrature:
    """Probes of one matrix, taken further on request. An interrupted request can be repeated.

    Args:
        multiply: Applies M to vectors (probes, d).
        floor: Of the matrix whose logarithm is taken.
    """

    def __init__(
        self, multiply: Callable[[Tensor], Tensor], floor: Floor, fisher: Products, seed: int
    ) -> None:
        self._multiply, self._floor, self._fisher, self._seed = multiply, floor, fisher, seed
        self._vector_bytes = floor.d * fisher.dtype.itemsize
        require_memory(
            80 * floor.d + min(_BASIS_BYTES, 100 * self._vector_bytes),
            job="The quadrature",
            remedy="Choose fewer parameters with params=, or pass a smaller max_rank for bounds.",
            device=fisher.source.device,
        )
        self._finished: list[KrylovProjection] = []
        self._rules: dict[View, list[Rules]] = {}
        self.latest: list[KrylovProjection] = []
        self._lanczos, self._goal = self._started(1), 4

    @property
    def probes(self) -> int:
        return len(self._finished) + len(self.latest)

    @property
    def steps(self) -> int:
        return self._lanczos.steps

    def estimate(self, view: View) -> QuadratureInterval | None:
        """Return what the probes say so far, or None if they say nothing yet."""

        def rules_of(projection: KrylovProjection) -> Rules:
            return log_rules(projection.affine(view.offset, view.scale), self._floor)

        finished = self._rules.setdefault(view, [])
        finished += map(rules_of, self._finished[len(finished) :])
        latest = list(map(rules_of, self.latest))
        if not (found := finished + latest):
            return None
        # Probes that were stopped early, for an easier c, would only blur the later ones.
        lengths = [len(p.matrix) if p.onward else math.inf for p in self._finished + self.latest]
        found = [r for r, own in zip(found, lengths, strict=True) if 2 * own >= self.steps] or found
        unfinished = [r for r, p in zip(latest, self.latest, strict=True) if p.onward]
        count = len(found)
        lower = float(np.mean([rules.lowers for rules in found], axis=0).max())
        upper, variance, freedom, slope = np.mean(
            [(rules.upper, rules.variance, rules.freedom, rules.slope) for rules in found], axis=0
        )
        if math.isinf(lower):
            lower = self._floor.d * math.log(self._floor.least)
        reach = student_factor(1 + max(1, int(count * freedom))) * math.sqrt(variance / count)
        return QuadratureInterval(
            middle=view.known + (lower + upper) / 2,
            gap=(upper - lower) / 2,
            reach=math.hypot(reach, view.doubt * slope),
            freedom=count * freedom if variance > 1e-12 * self._floor.d else math.inf,
            latest_gap=float(np.mean([rules.width for rules in latest or found])) / 2,
            stalled=any(1.25 * rules.steps < self.steps for rules in unfinished),
        )

    def needs(self, estimate: QuadratureInterval, aim: float) -> tuple[float, float]:
        """Return about how many steps and probes in all would bring the half-width to `aim`."""
        gap = _gap_wanted(estimate, aim)
        # The gap falls about as the square of the steps.
        steps = self.steps * math.sqrt(max(1, estimate.latest_gap / gap))
        room = max(aim - min(estimate.gap, gap), aim / 2)
        ratio = max((estimate.reach / room) ** 2, _LEAST_FREEDOM / estimate.freedom)
        return steps, max(self.probes, math.ceil(self.probes * ratio - 1e-9))

    def advance(self, estimate: QuadratureInterval | None, aim: float) -> bool:
        """Take more steps or probes, for a half-width of `aim`. Return whether any were of use."""
        if estimate is not None and self.latest and self.steps >= self._goal:
            spent = self._lanczos.exhausted or estimate.stalled or self.steps >= MOST_STEPS
            if estimate.latest_gap > _gap_wanted(estimate, aim) and not spent:
                self._goal = min(MOST_STEPS, math.ceil(1.08 * self.steps))
            elif self.probes >= MOST_PROBES or (spent and estimate.latest_gap > aim):
                return False
            else:
                wanted = math.ceil(self.needs(estimate, aim)[1]) - self.probes
                fit = _BASIS_BYTES // (self._vector_bytes * self.steps)
                count = min(
                    wanted, 3 * self.probes, _PROBES_AT_ONCE, fit, MOST_PROBES - self.probes
                )
                self._finished, self.latest = self._finished + self.latest, []
                del self._lanczos  # Before the next basis is made.
                self._lanczos = self._started(max(1, count))
        while self.steps < self._goal and not self._lanczos.exhausted:
            self._lanczos.step()
        self._goal, self.latest = self.steps, self._lanczos.projections()
        return True

    def _started(self, count: int) -> Lanczos:
        numbers, d = range(self.probes, self.probes + count), self._floor.d
        streams = (generator(self._seed, SIGN_PROBES, number) for number in numbers)
        bits = np.stack([stream.integers(2, size=d, dtype=np.int8) for stream in streams])
        signs = torch.from_numpy(2 * bits - 1).to(self._fisher.source.device, torch.float64)
        kept = min(MOST_STEPS, _BASIS_BYTES // (count * self._vector_bytes))
        return Lanczos(self._multiply, signs, kept, self._fisher.dtype)


def _gap_wanted(estimate: QuadratureInterval, aim: float) -> float:
    """What the sampling error leaves of the aim; but steps are wasted on a gap far below that."""
    return max(aim - estimate.reach, aim / 4, estimate.reach / 8)

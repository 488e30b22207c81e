"""Adaptive rules for many non-negative integrands at once, on the real line or the counts.

Integrands are given by their logarithms, so a mass of e^-1000 is found as well as a mass of 1.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError

# Takes the integrand's index for each panel, (panels,), and points, (panels, nodes).
LogIntegrand = Callable[[Tensor, Tensor], Tensor]

# The estimated relative error above which an integral is refused.
TOLERANCE = 1e-7

_FINE, _COARSE = (np.polynomial.legendre.leggauss(order) for order in (20, 10))
# The coarse rule's error on a panel. The fine rule, which is the one kept, has about its square.
_PANEL_TOLERANCE = 1e-9
_NEGLIGIBLE = 40.0
_FARTHEST = 1e100
_COUNTS_A_PANEL = 16


@dataclass(frozen=True)
class PanelRule:
    """Integral i is the sum of f(points)·exp(log_weights) over the panels whose owner is i.

    Attributes:
        owners: Shape (panels,).
        points: Shape (panels, nodes).
        log_weights: The same shape.
        infinite: Whether each integral diverges, shape (integrals,).
    """

    owners: Tensor
    points: Tensor
    log_weights: Tensor
    infinite: Tensor

    def pieces(self, depth: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield owners, points and log weights in parts, for integrands `depth` values deep."""
        size = panels_at_once(self.points.shape[1], depth)
        parts = (self.owners, self.points, self.log_weights)
        return zip(*(part.split(size) for part in parts), strict=True)


def panels_at_once(nodes: int, depth: int) -> int:
    return max(1, 2**16 // (nodes * depth))


def log_totals(logs: Tensor, owners: Tensor, count: int) -> Tensor:
    """Return the log of the sum of exp(logs) for each owner."""
    peak = logs.new_full((count,), -math.inf).scatter_reduce(0, owners, logs.detach(), "amax")
    peak = peak.where(peak.isfinite(), 0)
    return logs.new_zeros(count).index_add(0, owners, (logs - peak[owners]).exp()).log() + peak


@torch.no_grad()
def line_rule(log_f: LogIntegrand, landmarks: Tensor, *, floor: float = 0.0) -> PanelRule:
    """Return Gauss-Legendre panels that integrate each f over the real line.

    Args:
        log_f: The integrands.
        landmarks: Shape (integrals, points). Every narrow bump of f has some across its width.
        floor: An absolute error that is good enough, for integrands that are rounding noise.
    """
    count = len(landmarks)
    owners, low, high = _graded(landmarks)
    peak = log_totals(log_f(owners, low[:, None])[:, 0] + (high - low).log(), owners, count)
    infinite = torch.zeros_like(peak, dtype=torch.bool)
    first = torch.searchsorted(owners, torch.arange(count, device=owners.device))
    last = torch.cat([first[1:], first.new_tensor([len(owners)])]) - 1
    panels = [(owners, low, high)]
    for edge, step in ((low[first], (low - high)[first]), (high[last], (high - low)[last])):
        steps, diverges = _tail_length(log_f, edge, step, peak, growth=4.0)
        infinite |= diverges
        owner, index = _ranges(steps)
        ends = edge[owner, None] + step[owner, None] * (
            4.0 ** torch.stack([index, index + 1], 1) - 1
        )
        panels.append((owner, ends.amin(1), ends.amax(1)))
    owners, low, high = (torch.cat(part) for part in zip(*panels, strict=True))
    owners, low, high = _refined(log_f, owners, low, high, infinite, floor)
    nodes, weights = (low.new_tensor(part) for part in _FINE)
    half = (high - low)[:, None] / 2
    return PanelRule(owners, low[:, None] + half * (nodes + 1), (half * weights).log(), infinite)


@torch.no_grad()
def count_ranges(log_f: LogIntegrand, landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first and last count that matter to each sum, and whether it diverges."""
    landmarks = landmarks.clamp(min=0).round()
    everyone = torch.arange(len(landmarks), device=landmarks.device)
    peak = log_f(everyone, landmarks).amax(1)
    low, high = landmarks.amin(1), landmarks.amax(1)
    step = ((high - low) / 16).ceil().clamp(min=1)

    def on_counts(owners: Tensor, points: Tensor) -> Tensor:
        return log_f(owners, points.clamp(min=0)).where(points >= 0, -math.inf)

    down, _ = _tail_length(on_counts, low, -step, peak, growth=2.0)
    up, infinite = _tail_length(on_counts, high, step, peak, growth=2.0)
    low = (low - step * (2.0 ** down.double() - 1)).clamp(min=0)
    high = high + step * (2.0 ** up.double() - 1)
    return low, high, infinite


def count_rule(low: Tensor, high: Tensor, infinite: Tensor) -> PanelRule:
    """Return a rule that visits every count of `count_ranges`."""
    owners, index = _ranges(((high - low + 1) / _COUNTS_A_PANEL).ceil().long())
    offsets = torch.arange(_COUNTS_A_PANEL, device=low.device)
    points = (low[owners] + _COUNTS_A_PANEL * index)[:, None] + offsets
    return PanelRule(owners, points, points.new_zeros(()).expand(points.shape), infinite)


def _ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pairs (i, j) with j < lengths[i], j as a float."""
    owners = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return owners, (torch.arange(len(owners), device=owners.device) - starts[owners]).double()


def _graded(landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return ordered panels between the landmarks, none over eight times its neighbour's width."""
    points = landmarks.sort(1).values
    distinct = points[:, 1:] > points[:, :-1]
    if not distinct.any(1).all():
        raise _unresolved("a distribution is narrower than float64 can resolve at its mean")
    owners, low, high = distinct.nonzero()[:, 0], points[:, :-1][distinct], points[:, 1:][distinct]
    while True:
        width = high - low
        left = width.roll(1).where(owners.roll(1) == owners, math.inf)
        right = width.roll(-1).where(owners.roll(-1) == owners, math.inf)
        cut = torch.where(left < right, low + 4 * left, high - 4 * right)
        wide = (width > 8 * torch.minimum(left, right)) & (cut > low) & (cut < high)
        if not wide.any():
            return owners, low, high
        keep = torch.stack([torch.ones_like(wide), wide], 1)
        owners = owners[:, None].expand(-1, 2)[keep]
        low = torch.stack([low, cut], 1)[keep]
        high = torch.stack([cut.where(wide, high), high], 1)[keep]


def _tail_length(
    log_f: LogIntegrand, edge: Tensor, step: Tensor, peak: Tensor, *, growth: float
) -> tuple[Tensor, Tensor]:
    """Return the k for which f is negligible past edge + step·(growthᵏ - 1), and if it diverges."""
    active = torch.arange(len(edge), device=edge.device)
    distances = step[:, None] * edge.new_tensor([_FARTHEST / 4, _FARTHEST])
    far = log_f(active, edge[:, None] + distances) + distances.abs().log()
    infinite = (far[:, 1] > -math.inf) & (far[:, 1] >= far[:, 0] - 1e-9)
    steps, peak, active = torch.zeros_like(active), peak.clone(), active[~infinite]
    start, limit = 0, int(math.log(_FARTHEST, growth))
    while len(active):
        # Most tails end at once, so the first look is short. Looks overlap by one step.
        stop = min(limit, 3 * start + 3)
        reach = step[active, None] * growth ** torch.arange(start, stop).to(edge)
        logs = log_f(active, (edge - step)[active, None] + reach) + reach.abs().log()
        peaks = torch.maximum(peak[active, None], logs.cummax(1).values)[:, 1:]
        here = logs[:, 1:]
        done = ((here <= logs[:, :-1]) & (here <= peaks - _NEGLIGIBLE)) | (here == math.inf)
        if stop == limit:
            done[:, -1] |= here[:, -1] < peaks[:, -1] + math.log(TOLERANCE / 100)
            if not done.any(1).all():
                raise _unresolved("its tails fall too slowly")
        infinite[active] |= peaks[:, -1] == math.inf
        steps[active], peak[active] = start + 1 + done.int().argmax(1), peaks[:, -1]
        active, start = active[~done.any(1)], stop - 1
    return steps, infinite


def _refined(
    log_f: LogIntegrand, owners: Tensor, low: Tensor, high: Tensor, infinite: Tensor, floor: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Halve panels until each is accurate. Integrands found infinite are marked in `infinite`."""
    count, most = len(infinite), 20 * len(owners) + 2000
    settled = low.new_full((count,), -math.inf)
    kept = []
    for rounds_left in reversed(range(60)):
        log_value, log_error = _panel_estimates(log_f, owners, low, high)
        total = torch.logaddexp(settled, log_totals(log_value, owners, count))
        infinite |= total == math.inf
        stuck = rounds_left == 0 or len(owners) > most
        # A logarithm of size 1e8 is itself only good to 1e-8.
        relative = (1e-14 * total.abs().nan_to_num(posinf=0)).clamp(min=_PANEL_TOLERANCE)
        if stuck:
            relative = relative.clamp(min=TOLERANCE)
            log_error = log_totals(log_error, owners, count)[owners]
        allowed = torch.maximum(total + relative.log(), total.new_tensor(floor).log())
        good = (log_error <= allowed[owners]) | infinite[owners]
        needed = good & ~(log_value < total[owners] - _NEGLIGIBLE - 10)
        kept.append((owners[needed], low[needed], high[needed]))
        if good.all():
            break
        if stuck:
            raise _unresolved("it does not settle as its panels are halved")
        settled = torch.logaddexp(settled, log_totals(log_value[good], owners[good], count))
        owners, low, high = owners[~good], low[~good], high[~good]
        middle = (low + high) / 2
        owners, low, high = owners.repeat(2), torch.cat([low, middle]), torch.cat([middle, high])
    owners, low, high = (torch.cat(part) for part in zip(*kept, strict=True))
    return owners, low, high


def _panel_estimates(
    log_f: LogIntegrand, owners: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the logarithms of each panel's integral and of its error."""
    nodes = low.new_tensor(np.concatenate([_FINE[0], _COARSE[0], [-1, 1]]))
    half = (high - low) / 2
    logs = log_f(owners, low[:, None] + half[:, None] * (nodes + 1))
    peak = logs.amax(1)
    peak = peak.where(peak.isfinite(), 0)
    fine, coarse, ends = (logs - peak[:, None]).exp().split([20, 10, 2], 1)
    value = fine @ low.new_tensor(_FINE[1])
    error = (value - coarse @ low.new_tensor(_COARSE[1])).abs()
    # Both rules miss a spike that lies between an end and the first node.
    error = torch.where(ends.amax(1) > 10 * fine.amax(1), ends.amax(1), error)
    scale = peak + half.log()
    return value.log() + scale, error.log() + scale


def _unresolved(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"An integral over the outcomes cannot be found to a relative error of {TOLERANCE:g}: "
        f"{reason}. Rescale the outcomes, or use a δ between 0 and 1 and a less vague prior."
    )

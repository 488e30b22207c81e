"""log ∫ sqrt det F over a domain, with a 95% interval from independent Sobol replicates."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from fisherscope.core.errors import UnsupportedError
from fisherscope.core.seeds import VOLUME_DRAWS
from fisherscope.description import adaptation
from fisherscope.description.proposal import Proposal
from fisherscope.description.sampler import Candidates, VolumeSampler, Weighed
from fisherscope.description.trials import RepeatedTrials
from fisherscope.numerics.monte_carlo import effective_size, student_factor

_REPLICATES = 16
FEWEST_EVALUATIONS = 64
_FIRST_DRAWS, _MOST_DRAWS = 2**13, 2**24
# A second or two of work, and a few minutes.
_CHEAP_OPERATIONS, _DEFAULT_OPERATIONS = 2e10, 4e12
# The weights' tail falls as w^(-1/index). At 1 their mean is infinite, and near it unreachable.
_HEAVIEST_TAIL = 0.75
_ENOUGH_DRAWS = 100
# The rim of a box reaches this many times as far in as the nearest point that is ever evaluated.
_RIM, _MOST_ON_THE_RIM = 100, 0.03
_INFINITE = (
    "The integral appears to be infinite: F grows too fast toward a face of the box, as it does "
    "for a scale parameter near 0. Keep the domain away from that face."
)


@dataclass(frozen=True)
class Volume:
    """The log of a model's volume in the Fisher metric.

    Attributes:
        d: The number of dimensions.
        value, lower, upper: In nats. `upper` is infinite where the draws cannot bound it.
        thinness: For each parameter, the volume of a cross-section over the whole volume: one
            over the domain's length along it, in that metric.
        rounding: The part of the error that more draws cannot remove.
        doubt: Why `upper` is infinite, if it is.
    """

    d: int
    value: float
    lower: float
    upper: float
    thinness: np.ndarray
    rounding: float
    method: str
    doubt: str | None = None

    @property
    def error(self) -> float:
        return max(self.upper - self.value, self.value - self.lower)


def default_evaluations(experiment: RepeatedTrials) -> int:
    """Return the budget of an integral that names none."""
    return int(np.clip(_DEFAULT_OPERATIONS / experiment.operations, FEWEST_EVALUATIONS, 500_000))


def fisher_volume(sampler: VolumeSampler, tolerance: float) -> Volume:
    """Double the draws until the error is within `tolerance` or the budget is spent."""
    experiment, budget = sampler.experiment, sampler.budget
    cheap = _CHEAP_OPERATIONS / experiment.operations
    probe = _regular_probe(sampler, int(np.clip(min(cheap, budget.evaluations) / 8, 8, 256)))
    sampler = adaptation.with_singular_walls(sampler, probe.normals)
    proposal = adaptation.adapted_proposal(sampler, probe, tolerance)
    points = sampler.points([(VOLUME_DRAWS, replicate) for replicate in range(_REPLICATES)])
    tally, volume = _Tally(sampler, proposal), None
    fitting = min(_FIRST_DRAWS, max(cheap, 256), budget.affordable())
    count = 1 << int(math.log2(max(_REPLICATES, fitting)))
    while tally.tried < _MOST_DRAWS:
        drawn = sampler.candidates(proposal, points, count)
        if tally.tried and len(drawn) > budget.affordable():
            break
        count = tally.tried = tally.tried + drawn.tried
        if len(drawn):
            tally.add(drawn)
        volume = tally.volume()
        if volume is not None and _is_final(volume, tolerance):
            break
    if volume is None:
        raise _singular("at every point that was tried")
    return volume


def require_rank(rows: int, d: int) -> None:
    """Refuse a model with fewer Jacobian rows than parameters."""
    if rows < d:
        raise UnsupportedError(
            f"The Fisher matrix is singular everywhere: the distinct inputs give it a rank of at "
            f"most {rows:,} for {d:,} parameters, so the approximation to COMP_n is minus "
            "infinity. Pass more distinct inputs or fewer parameters, or use "
            "fs.effective_dimension: the effective dimension is finite for singular models."
        )


def _is_final(volume: Volume, tolerance: float) -> bool:
    reachable = tolerance if volume.rounding < tolerance else 2 * volume.rounding
    return volume.error <= reachable or volume.doubt == _INFINITE


def _regular_probe(sampler: VolumeSampler, draws: int) -> Candidates:
    """Return a few draws, at one or more of which F is regular."""
    experiment, proposal = sampler.experiment, adaptation.first_proposal(sampler.extent)
    require_rank(experiment.rows, experiment.d)
    probe = adaptation.pilot_draws(sampler, proposal, 0, draws, enough=min(draws, 16))
    if not np.isfinite(sampler.weigh(proposal, probe).logs).any():
        raise _singular(f"to rounding at all {len(probe):,} points that were tried")
    return probe


def _singular(where: str) -> UnsupportedError:
    return UnsupportedError(
        f"The Fisher matrix is singular {where}, so the approximation to COMP_n is minus infinity. "
        "Some parameters cannot be told apart, as in a ReLU net or a softmax with all its logits "
        "free, or the outputs saturate over this domain. Remove the redundant parameters, or use "
        "fs.effective_dimension: the effective dimension is finite for singular models."
    )


class _Tally:
    """All the draws so far from one proposal."""

    def __init__(self, sampler: VolumeSampler, proposal: Proposal) -> None:
        self._sampler, self._proposal = sampler, proposal
        self._parts: list[tuple[Weighed, np.ndarray, np.ndarray]] = []
        self.tried = 0

    def add(self, drawn: Candidates) -> None:
        weighed = self._sampler.weigh(self._proposal, drawn)
        self._parts.append((weighed, drawn.streams, self._sampler.extent.depths(drawn.mapped)))

    def volume(self) -> Volume | None:
        if not any(np.isfinite(part.logs).any() for part, _, _ in self._parts):
            return None
        parts, streams, depths = zip(*self._parts, strict=True)
        extent, logs = self._sampler.extent, np.concatenate([part.logs for part in parts])
        total, weights = float(special.logsumexp(logs)), special.softmax(logs)
        hidden = max(0.0, float(special.logsumexp([part.ceiling for part in parts])) - total)
        if hidden > 1:
            raise _singular("to rounding where most of its volume could lie")
        means = _REPLICATES * np.bincount(np.concatenate(streams), weights, _REPLICATES)
        spread = student_factor(_REPLICATES) * means.std(ddof=1) / _REPLICATES**0.5
        stopped, rim = (float(weights[np.concatenate(depths) < at].sum()) for at in (1.01, _RIM))
        # The 1/sqrt singularity of a probability puts this much there, which matters in float32.
        rim -= 2 * np.sqrt(_RIM * extent.margins).sum()
        index, unseen = _tail(weights)
        draws = effective_size(weights)
        doubt = _doubt(rim, index, draws)
        value = extent.region.log_volume + total - math.log(self.tried)
        slack = hidden + stopped + 1e-12 * max(1, abs(value))
        # Markov's inequality gives a lower end however uneven the weights are.
        lower = value + math.log(max(1 - spread, 1 / 40)) - slack
        upper = math.inf if doubt else value + math.log1p(spread + unseen) + slack
        faces = special.logsumexp([part.faces for part in parts], axis=0)
        thinness = np.exp(faces - total) / extent.widths
        return Volume(extent.d, value, lower, upper, thinness, slack, self._method(), doubt)

    def _method(self) -> str:
        if len(self._proposal.centres):
            return "scrambled Sobol points from a fitted mixture"
        return "scrambled Sobol points" + " under the sin² map" * bool(self._proposal.shares[1])


def _tail(weights: np.ndarray) -> tuple[float, float]:
    """Return Hill's index of the largest weights, and the share that yet larger ones would add.

    Replicates that all miss a rare weight agree with each other, so their spread cannot show it.
    """
    positive = np.sort(weights[weights > 0])
    count = int(min(len(positive) / 5, 2 * math.sqrt(len(positive))))
    if count < 2:
        return math.inf, math.inf
    top, threshold = positive[-count:], positive[-count - 1]
    index = float(np.log(top / threshold).mean())
    power = min(index, _HEAVIEST_TAIL)
    return index, float(2 * threshold * count**power * power / (1 - power))


def _doubt(rim: float, index: float, draws: float) -> str | None:
    if rim > _MOST_ON_THE_RIM:
        return _INFINITE
    if index > _HEAVIEST_TAIL or draws < _ENOUGH_DRAWS:
        return (
            f"A few draws carry the integral ({draws:.3g} are effective), so it may be much "
            "larger, or infinite. Raise the budget, or shrink the domain."
        )
    return None

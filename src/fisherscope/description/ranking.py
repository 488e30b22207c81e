"""The order of fitted models by their description length, and the doubts about it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fisherscope.core.phrases import number

UNITS = {"nats": 1.0, "bits": math.log(2)}
# In nats. Optimisers stop within this of the maximum.
_WELL_FITTED = 0.05


@dataclass(frozen=True)
class Length:
    """One model's description length, in the unit of the comparison.

    Attributes:
        value: The total: `data` plus `complexity`.
        lower: Its lower end, as `kind` says.
        upper: Its upper end.
        kind: That of the complexity.
        data: Minus the log likelihood at the fitted parameters.
        complexity: COMP_n.
        remainder: The rough size of what the approximation to COMP_n leaves out.
        d: The number of parameters.
        domain: The domain, in words.
    """

    value: float
    lower: float
    upper: float
    kind: str
    data: float
    complexity: float
    remainder: float
    d: int
    domain: str


@dataclass(frozen=True)
class Standing:
    """One model's length, and what else bears on its place.

    Attributes:
        likely_upper: The upper end if the searches of an exact sum are trusted where they agree,
            as `data` trusts the fit.
        refitted: The total that a better fit is known to reach.
        gain: The nats that it saves.
    """

    length: Length
    likely_upper: float
    refitted: float
    gain: float
    warnings: tuple[str, ...]


def rank(
    standings: Mapping[Any, Standing], n: int, unit: str
) -> tuple[dict[Any, Length], bool, tuple[str, ...]]:
    """Return the lengths, shortest first; whether the lead is decisive; and the warnings."""
    ranked = dict(sorted(standings.items(), key=lambda item: item[1].length.value))
    (_, first), *rivals = ranked.items()
    trusting = {name: replace(x.length, upper=x.likely_upper) for name, x in ranked.items()}
    doubts, least = _doubts(trusting, n, unit), first.length.value
    overtaking = [name for name, x in rivals if x.refitted < least]
    concerned: dict[str, list[str]] = {}
    for name, standing in standings.items():
        said = list(standing.warnings)
        if standing.gain > (0 if name in overtaking else _WELL_FITTED):
            said.append(
                "Its parameters do not maximise the likelihood: others nearby shorten the code by "
                f"{standing.gain:.3g} nats. Fit it further, without a penalty."
            )
        for text in said:
            concerned.setdefault(text, []).append(str(name))
    warnings = [text for _, text in doubts]
    warnings += [f"{', '.join(names)}: {text}" for text, names in concerned.items()]
    decided = not overtaking and not any(matters for matters, _ in doubts)
    return {name: x.length for name, x in ranked.items()}, decided, tuple(warnings)


def _doubts(lengths: Mapping[Any, Length], n: int, unit: str) -> list[tuple[bool, str]]:
    """Return warnings, each with whether it puts the first of `lengths` in doubt."""
    (best, first), *others = lengths.items()
    doubts = []
    for name, other in others:
        lead = other.value - first.value if other.value > first.value else 0
        # The remainder is rough, and mostly lengthens a code, which can only cost the leader.
        left_out = max(2 * first.remainder, other.remainder)
        pair = f"{best!r} leads {name!r} by {lead:.3g} {unit}"
        if other.lower <= first.upper:
            doubts.append((True, f"{pair}, which is within the numerical error."))
        elif other.lower <= first.upper + left_out:
            text = (
                f"n={n:,} is too small for the approximation to order the models: {pair}, and it "
                f"may be off by {left_out:.2g}. For small discrete models, pass exact=True."
            )
            doubts.append((True, text))
    for (name, large), (rival, small) in itertools.permutations(lengths.items(), 2):
        if large.d > small.d and large.remainder and large.complexity <= small.complexity:
            gap = (small.complexity - large.complexity) * UNITS[unit]
            # The lower-bound sample size of Heck, Moshagen and Erdfelder (2014).
            enough = n * math.exp(min(2 * gap / (large.d - small.d), 600))
            text = (
                f"n={n:,} is too small for the approximation to order the models: {name!r} has "
                f"more parameters than {rival!r} and yet the lower complexity, which is impossible "
                f"if it contains it. That lasts up to n={number(enough)}."
            )
            doubts.append((name == best, text))
    return doubts

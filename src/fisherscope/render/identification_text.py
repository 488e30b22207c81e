"""The table and the sentences that say which parameters the data determine."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from fisherscope.core.phrases import counted, first_few, number
from fisherscope.identification.precision import Z, main_weights
from fisherscope.identification.profiles import NOTICEABLE
from fisherscope.identification.quantity import Quantity, cells
from fisherscope.identification.structure import near_floor
from fisherscope.identification.study import Study
from fisherscope.render.summary import Summary

_LISTED, _SUMMARISED, _DECOMPOSED = 30, 8, 500
# The characters that a list of names may take in a sentence.
_ROOM = 90
_VERDICTS = {
    "never": "never",
    "inputs": "not by these inputs",
    "values": "not at these values",
    "null": "no",
    "rough": "too rough to tell",
    "faint": "no: lost in the noise",
    "lost": "not known",
}
# By cause: for parameters that trade against each other, and for those that have no effect.
_CAUSES = {
    "never": (
        "No data of this kind can determine {}: the model stays the same when they move together, "
        "at all the values and inputs tried.",
        "{}: idle everywhere, with no effect at any of the values and inputs tried.",
    ),
    "inputs": (
        "These inputs cannot separate {}, however often they are repeated. Other inputs can, and "
        "fs.design chooses them.",
        "{}: idle on these inputs, at any values. Other inputs would show an effect.",
    ),
    "values": (
        "{} can trade against each other at these values of the parameters, but not at others.",
        "{}: idle at these values of the parameters, but not at others.",
    ),
    "null": (
        "These inputs cannot separate {}. Whether others could was not examined.",
        "{}: idle on these inputs. Whether others would show an effect was not examined.",
    ),
    "rough": (
        "Moving {} together changes the model by less than the derivatives' own error.",
        "{}: idle, as far as the derivatives' own error lets one see.",
    ),
}


def summary(study: Study, warnings: Sequence[str]) -> Summary:
    names, rank, count = study.inquiry.names, study.factor.rank, study.inquiry.observations.count
    determined = sum(study.parameters[name].determined for name in names)
    title = (
        f"{determined:,} of {counted(len(names), 'parameter')} determined by "
        f"{number(count)} observation{'' if count == 1 else 's'} (rank {rank:,})"
    )
    chosen, omitted = shown(study, _LISTED)
    listed = chosen if omitted else [*chosen, *study.combinations]
    notes = [*_null_space(study), *_open_ends(study), *_precision(study), _method(study)]
    if omitted:
        notes.insert(0, f"{counted(omitted, 'parameter')} are not shown: see .parameters.")
    columns = ["parameter", "determined", "value", "standard error", "95% interval"]
    rows = [[one.expression, _verdict(study, one), *cells(one)] for one in listed]
    return Summary(title, columns, rows, notes, warnings, text_columns=2)


def shown(study: Study, most: int) -> tuple[list[Quantity], int]:
    """Return all the parameters, or else the profiled and best known, and how many are left out."""
    every = list(study.parameters.values())
    if len(every) <= most:
        return every, 0
    asked = [every[index] for index in study.inquiry.profiled][:most]
    known = (one for one in every if one.standard_error < math.inf)
    chosen = asked or sorted(known, key=_relative_width)[: min(most, _SUMMARISED)]
    return chosen, len(every) - len(chosen)


def cautions(study: Study) -> Iterator[str]:
    """Yield what is wrong with the experiment or the fit."""
    if not study.factor.rank:
        yield "No parameter has any effect here, so nothing can be learned."
    elif study.information < 1 and study.faint.any():
        count = study.inquiry.observations.count
        yield (
            f"Almost nothing can be learned: all the information, n·tr F, is "
            f"{study.information:.2g}. It would take {_rounded(count / study.information)} "
            "observations or shots to reach 1, or else less noise."
        )
    if study.response.abandoned and study.profiles:
        yield (
            "At some parameters that were tried the model's solver would not finish, and they "
            "count as impossible. Pass bounds= to keep to those that make sense."
        )
    if study.profiler is None or not study.gain > NOTICEABLE:
        return
    fall = f"-2 log likelihood by {number(study.gain, 3)}"
    if (best := study.optimum) is None:
        yield (
            f"These parameters are not the optimum for y: a Newton step would lower {fall}. A "
            "penalty or an early stop has that effect, and the intervals are then off centre."
        )
        return
    pairs = zip(study.inquiry.names, best, strict=True)
    values = _listed([f"{name}={value:.5g}" for name, value in pairs])
    finder = "a profile found a better one," if study.profiler.strayed else "a better fit is"
    yield (
        f"These parameters are not the optimum for y: {finder} {values}, which lowers {fall}. The "
        "intervals are around that fit. Unless a penalty is the cause, fit again from .optimum."
    )


def doubts(study: Study) -> list[str]:
    """Return what makes the rank or an interval uncertain."""
    found, factor = [], study.factor
    if study.rough or (study.causes == "rough").any():
        found.append(
            "The derivatives are too rough to tell the rank for certain: "
            + (
                "a direction lies near"
                if near_floor(factor)
                else "a weak direction could lie below"
            )
            + f" their noise floor, {factor.floor:.1g} of a parameter's effect. "
            + _remedy(study)
        )
    every = (*study.parameters.values(), *study.combinations)
    if lost := [one.expression for one in every if one.reason == "lost"]:
        found.append(
            f"The profile of {_listed(lost)} could not be followed to its end, which may be "
            "further out. Bounds on the parameters, or fewer of them, would help."
        )
    if study.profiler is not None and study.profiler.unsettled:
        found.append(
            "The search kept finding better fits, so the likelihood has many optima or none, and "
            "the intervals are rough guides at best. Fit further, or pass profile=False."
        )
    return found


def _remedy(study: Study) -> str:
    if study.response.source.rounding > 1e-10:
        return "Computing in float64 would settle it."
    if study.factor.noise > 1e-10:
        return "If the model calls a solver, a tighter rtol and atol would settle it."
    return "Centring the inputs, or choosing other parameters, may settle it."


def _verdict(study: Study, one: Quantity) -> str:
    if one.reason != "open":
        return _VERDICTS.get(one.reason, "yes")
    return f"no: open {' and '.join(_open_sides(study, one))}"


def _open_sides(study: Study, one: Quantity) -> list[str]:
    if one.profiled:
        loose = [end.outcome != "closed" for end in study.profiles[one.expression]]
    else:
        place = study.inquiry.names.index(one.expression)
        loose = [one.lower <= study.response.lower[place], one.upper >= study.response.upper[place]]
    return [side for side, is_open in zip(("below", "above"), loose, strict=True) if is_open]


def _null_space(study: Study) -> Iterator[str]:
    names, structure, factor = study.inquiry.names, study.structure, study.factor
    for cause, sentences in _CAUSES.items():
        trading, idle = (study.causes == cause) & (study.idle != cause), study.idle == cause
        for chosen, sentence in zip((trading, idle), sentences, strict=True):
            if chosen.any():
                yield sentence.format(_listed(list(compress(names, chosen))))
    if study.combinations:
        found = _listed([one.expression for one in study.combinations])
        if found.endswith("more"):
            found = f"a set of {len(study.combinations):,} combinations: see .combinations"
        yield f"What the data see instead {'includes' if _unnamed(study) else 'is'} {found}."
    if _unnamed(study):
        yield from _unnamed_directions(study)
    if structure.redundant:
        rank = len(names) - len(structure.redundant)
        redundant = _listed([names[place] for place in structure.redundant])
        sentence = f"The rank stays {rank:,} with {redundant} fixed"
        if rank != factor.rank:
            sentence = (
                f"At typical values the rank is {rank:,}, and stays so with {redundant} fixed"
            )
        if structure.removable == structure.redundant:
            sentence += " or removed (set to 0)"
        elif structure.removable:
            sentence += f", of which {_listed([names[i] for i in structure.removable])} can be 0"
        yield f"{sentence}."


def _unnamed_directions(study: Study) -> Iterator[str]:
    names, factor = study.inquiry.names, study.factor
    tangled = np.flatnonzero(~np.delete(factor.idle, factor.basis))
    for direction in factor.free_directions(tangled) if len(tangled) <= 2 else ():
        shares = main_weights(direction * factor.scales, names)
        moves = _listed([f"{name} by {direction[names.index(name)]:+.3g}" for name in shares])
        yield f"Here the model stays the same if one moves {moves}, in proportion."
    if factor.rank <= _DECOMPOSED:
        best, worst = (study.directions[place].standard_error for place in (-1, -factor.rank))
        span = f"{best:.2g}" if factor.rank == 1 else f"{best:.2g} to {worst:.2g}"
        yield f"The data see {counted(factor.rank, 'direction')}, to ± {span}; see .directions."


def _unnamed(study: Study) -> bool:
    """Whether the data determine more of the free parameters than the combinations say."""
    return study.factor.rank > int((study.causes == "").sum()) + len(study.combinations)


def _open_ends(study: Study) -> Iterator[str]:
    every = [*study.parameters.values(), *study.combinations]
    if faint := [one.expression for one in every if one.reason == "faint"]:
        yield (
            f"{_listed(faint)}: too little information. However far each moves, the model changes "
            "by less than the noise, so the finite intervals promise too much."
        )
    if loose := [one.expression for one in every if one.reason == "open"]:
        yield (
            f"These data leave {_listed(loose)} open, up to infinity or a limit of the model. "
            "More data, or data at other inputs, can close the ends."
        )
    for one in study.ratios:
        value, _, ends = cells(one)
        yield f"They do determine {one.expression} = {value} ({ends})."


def _precision(study: Study) -> Iterator[str]:
    every = [*study.parameters.values(), *study.combinations]
    finite = sorted((one for one in every if _relative_width(one) < math.inf), key=_relative_width)
    if not finite:
        return
    large = len(every) > _LISTED
    one = finite[len(finite) // 2] if large else finite[-1]
    share = _relative_width(one)
    if share <= 0.1:
        return
    if large:
        lead = f"The median half-width is {100 * share:,.0f}% of the value"
    elif len(finite) == 1:
        lead = f"For {one.expression}"
    elif one.lower < 0 < one.upper and one.determined:
        lead = f"{one.expression} is the least precise for its size, and could be 0"
    else:
        lead = f"{one.expression} is the least precise for its size"
    (rows,) = study.rows_needed([one], [0.1 * abs(one.value)])
    yield (
        f"{lead}: ±10% would take about {_rounded(rows)} observations like these. "
        "fs.design chooses the inputs that need fewest."
    )


def _method(study: Study) -> str:
    estimated = math.isfinite(study.freedom)
    linear = f"the value ± {study.critical:.3g} standard errors"
    if study.inquiry.observations.covariance is not None:
        return f"Intervals are {linear}, from the fit's own robust covariance."
    if study.profiler is None:
        text = f"Without y, intervals are {linear}, which assumes a model linear over them."
    elif len(study.inquiry.profiled) == study.factor.d:
        text = "Intervals are from the profile likelihood."
    else:
        others = "Intervals that were not profiled" if study.profiles else "Intervals"
        text = f"{others} are {linear}; name parameters in profile= for their profile likelihood."
    if study.sd is None:
        return text
    origin = f", from the residuals on {number(study.freedom)} degrees of freedom" * estimated
    return f"{text} The noise is sd = {study.sd:.3g}{origin}."


def _rounded(count: float) -> str:
    return number(float(f"{count:.2g}"))


def _relative_width(one: Quantity) -> float:
    return Z * one.standard_error / abs(one.value) if one.value else math.inf


def _listed(names: Sequence[str]) -> str:
    most = max(1, int(np.searchsorted(np.cumsum([len(name) + 2 for name in names[:30]]), _ROOM)))
    if 1 < len(names) <= most + 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return first_few(names, most)

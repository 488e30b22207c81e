"""What `identify` returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any

from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import first_few, quoted
from fisherscope.identification.directions import Direction
from fisherscope.identification.functions import Function, of_theta
from fisherscope.identification.quantity import Quantity
from fisherscope.identification.study import Study
from fisherscope.render import identification_text
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Of a large model, JSON holds this many directions, with this many weights each.
_LISTED = 50


@dataclass(frozen=True, repr=False, eq=False)
class Identification(Result):
    """What `identify` returns.

    Attributes:
        parameters: By name. Each has `value`, `standard_error`, `lower`, `upper`, `determined`,
            and the `reason` if it is not.
        combinations: Determined functions of the parameters that are not. Each has the same
            fields, and its `expression`.
        directions: The null directions, then the axes of the covariance from the weakest on. Each
            has `weights` by name, of length 1 in the parameters' own units, and the
            `standard_error` of the sum that they make.
        rank: The number of directions that stand above the derivatives' own error.
        d: The number of parameters.
        n: The number of observations.
        sd: That of Gaussian noise, or its root mean square if it varies. None for other families.
        degrees_of_freedom: Of `sd`. Infinite if the noise is known.
        idle: The parameters that have no effect at these values.
        redundant: As many parameters as can be held fixed together, at typical values, with no
            loss of rank.
        removable: Those of them that can be zero together, which removes a rotation's gate.
        optimum: A noticeably better fit to y by name, if one was found. Profiles are around it.
        kind: "interval"; or "estimate" if the rank or an end is in doubt, as a warning then says.
        warnings: What to know before relying on the numbers.
    """

    parameters: Mapping[str, Quantity]
    combinations: tuple[Quantity, ...]
    directions: Sequence[Direction]
    rank: int
    d: int
    n: float
    sd: float | None
    degrees_of_freedom: float
    idle: tuple[str, ...]
    redundant: tuple[str, ...]
    removable: tuple[str, ...]
    optimum: Mapping[str, float] | None
    kind: str
    warnings: tuple[str, ...]
    _study: Study = field(repr=False)

    def rows_needed(
        self, *, relative: float | None = None, absolute: float | None = None
    ) -> dict[str, float]:
        """Return how many rows like these give each parameter and combination a 95% half-width.

        That is n·(1.96·standard error/half-width)², but no fewer than a fit needs. It is infinite
        if no number will do.

        Args:
            relative: The half-width as a share of the value: 0.1, unless `absolute` is given.
            absolute: The half-width in each parameter's own units.
        """
        if relative is not None and absolute is not None:
            raise InputError("Pass relative= or absolute=, but not both.")
        each = [*self.parameters.values(), *self.combinations]
        if absolute is None:
            share = real_number("relative", 0.1 if relative is None else relative, above=0)
            wanted = [share * abs(one.value) for one in each]
        else:
            wanted = [real_number("absolute", absolute, above=0)] * len(each)
        needed = self._study.rows_needed(each, wanted).tolist()
        counts = (int(rows) if rows < 2**53 else rows for rows in needed)
        return dict(zip((one.expression for one in each), counts, strict=True))

    @verb()
    def quantity(self, function: Callable[..., Any] | str, *, name: str | None = None) -> Quantity:
        """Return a function of the parameters with the fields of a parameter.

        It may be determined where they are not. Its standard error is the delta method's, and its
        interval is from its own profile likelihood if the parameters' are.

        Args:
            function: Takes parameters by their names, or all of them in order, or one array of
                them all. A parameter's name stands for that parameter, which is then profiled.
                Those that were held fixed can be named too, and count as exact.
            name: What to call it.
        """
        study, names = self._study, self._study.inquiry.names
        if isinstance(function, str):
            known = {**self.parameters, **{one.expression: one for one in self.combinations}}
            if function not in known:
                raise InputError(
                    f"There is no parameter {quoted(function)}. Pass a function, or one of: "
                    f"{first_few(list(known), 8)}."
                )
            in_theta = function in names
            return study.parameter(names.index(function)) if in_theta else known[function]
        call = of_theta(function, names, study.theta, study.inquiry.derived, study.inquiry.held)
        own = getattr(function, "__name__", "<lambda>").replace("<lambda>", "quantity")
        profile = len(study.inquiry.profiled) == self.d
        return study.quantity(name or own, Function(call), profile=profile)

    def plot(self) -> "Figure":
        """Draw each parameter's profile, and the spectrum against the noise floor."""
        from fisherscope.render import identification_plot

        return identification_plot.profiles_and_spectrum(self._study)

    def _summary(self) -> Summary:
        return identification_text.summary(self._study, self.warnings)

    def _fields(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        directions = []
        for one in self.directions[:_LISTED]:
            largest = set(sorted(one.weights, key=lambda key: -abs(one.weights[key]))[:_LISTED])
            weights = {key: weight for key, weight in one.weights.items() if key in largest}
            directions.append(Direction(weights, one.standard_error))
        return fields | {"directions": directions}


def identification(study: Study) -> Identification:
    names, structure, optimum = study.inquiry.names, study.structure, study.optimum
    doubts = identification_text.doubts(study)
    return Identification(
        parameters=study.parameters,
        combinations=study.combinations,
        directions=study.directions,
        rank=study.factor.rank,
        d=len(names),
        n=study.inquiry.observations.count,
        sd=study.sd,
        degrees_of_freedom=study.freedom,
        idle=tuple(compress(names, study.factor.idle)),
        redundant=tuple(names[i] for i in structure.redundant),
        removable=tuple(names[i] for i in structure.removable),
        optimum=None if optimum is None else dict(zip(names, optimum.tolist(), strict=True)),
        kind="estimate" if doubts or study.response.source.sampled else "interval",
        warnings=(*identification_text.cautions(study), *doubts, *study.warnings),
        _study=study,
    )

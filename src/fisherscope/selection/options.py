"""What the user asked of a report, checked before any file is read."""

from dataclasses import dataclass
from typing import Any

from fisherscope.core.arguments import one_of, real_number, whole_number
from fisherscope.core.errors import InputError
from fisherscope.selection.data.folds import LEAST_FOLDS
from fisherscope.selection.data.limits import MAX_DELTA, MAX_FOLDS
from fisherscope.selection.data.targets import FAMILIES


@dataclass(frozen=True)
class Options:
    family: str | None
    group: str | None
    time: str | None
    folds: int
    delta: float
    half_width: float
    seed: int

    def __post_init__(self) -> None:
        self._set("folds", whole_number("folds", self.folds, least=LEAST_FOLDS))
        self._set("delta", real_number("delta", self.delta))
        self._set("half_width", real_number("half_width", self.half_width, above=0))
        self._set("seed", whole_number("seed", self.seed, least=0))
        if self.family is not None:
            one_of("family", self.family, FAMILIES)
        if self.folds > MAX_FOLDS:
            raise InputError(f"folds={self.folds} is too many. Pass {MAX_FOLDS} or fewer.")
        if not 0 <= self.delta <= MAX_DELTA:
            raise InputError(
                f"delta={self.delta:g} is out of range. Pass one from 0 to {MAX_DELTA}; "
                "0, 0.5 and 1 are usual."
            )
        if self.group is not None and self.time is not None:
            raise InputError("The folds can follow a group or a time, not both. Pass one of them.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

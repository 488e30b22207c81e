"""The parts of a job, run in order so that where they run does not change the result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

Sums = dict[str, Tensor]
Job = Callable[[Any, Any], Sums]


@dataclass(frozen=True)
class Notes:
    """What a pass over the Jacobian learns besides its sums. Those of its parts add up.

    Attributes:
        noise: The sum of the squared rounding errors of the rows.
        used: The indices of the parameters that affect an output.
        routes: How the derivatives were found.
        warnings: What the result should say.
    """

    noise: float = 0.0
    used: frozenset[int] = frozenset()
    routes: frozenset[str] = frozenset()
    warnings: frozenset[str] = frozenset()

    def __add__(self, other: "Notes") -> "Notes":
        sets = self.used | other.used, self.routes | other.routes, self.warnings | other.warnings
        return Notes(self.noise + other.noise, *sets)


class Totals(Sums):
    """Sums with their notes."""

    notes = Notes()

    def add(self, more: Sums) -> None:
        for key, value in more.items():
            self[key] = self[key].add_(value) if key in self else value
        if isinstance(more, Totals):
            self.notes += more.notes


class Runner:
    """Runs the parts of a job one after another, in this process."""

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        """Yield `job(shared, part)` for each part, in order. The arguments are those of `total`."""
        for part in parts:
            yield job(shared, part)

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Totals:
        """Return the sum, key by key and in order, of `job(shared, part)` over the parts.

        Args:
            stage: Names this sum among the others of one run.
            job: Picklable. It returns tensors of its own, which the sum may overwrite.
            shared: What every part needs. It is large, and the same object in every stage.
            parts: Picklable, and the same sequence in every run of the same job.
        """
        sums = Totals()
        for more in self.each(stage, job, shared, parts):
            sums.add(more)
            # A part's sums can be as large as the total; do not hold them through the next part.
            del more
        return sums


class Scoped(Runner):
    """Keeps the stages of one call apart from those of another call of the same code."""

    def __init__(self, runner: Runner, scope: str) -> None:
        self._runner, self._scope = runner, scope

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        return self._runner.each(f"{self._scope}/{stage}", job, shared, parts)

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Totals:
        return self._runner.total(f"{self._scope}/{stage}", job, shared, parts)

"""The parts of a job, run in order so that where they run does not change the result."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor

Sums = dict[str, Tensor]
Job = Callable[[Any, Any], Sums]


class Runner:
    """Runs the parts of a job one after another, in this process."""

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        """Yield `job(shared, part)` for each part, in order. The arguments are those of `total`."""
        for part in parts:
            yield job(shared, part)

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Sums:
        """Return the sum, key by key and in order, of `job(shared, part)` over the parts.

        Args:
            stage: Names this sum among the others of one run.
            job: Picklable. It returns tensors of its own, which the sum may overwrite.
            shared: What every part needs. It is large, and the same object in every stage.
            parts: Picklable, and the same sequence in every run of the same job.
        """
        sums: Sums = {}
        for more in self.each(stage, job, shared, parts):
            add_into(sums, more)
            # A part's sums can be as large as the total; do not hold them through the next part.
            del more
        return sums


class Scoped(Runner):
    """Keeps the stages of one call apart from those of another call of the same code."""

    def __init__(self, runner: Runner, scope: str) -> None:
        self._runner, self._scope = runner, scope

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        return self._runner.each(f"{self._scope}/{stage}", job, shared, parts)

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Sums:
        return self._runner.total(f"{self._scope}/{stage}", job, shared, parts)


def add_into(sums: Sums, more: Sums) -> None:
    for key, value in more.items():
        if key in sums:
            sums[key] += value
        else:
            sums[key] = value

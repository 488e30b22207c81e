"""Sums over the parts of a job."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

Sums = dict[str, Tensor]


class Runner:
    """Runs the parts of a job one after another, in this process."""

    def total(
        self, stage: str, job: Callable[[Any, Any], Sums], shared: Any, parts: Iterable[Any]
    ) -> Sums:
        """Return the sum, key by key and in order, of `job(shared, part)` over the parts.

        Args:
            stage: Names this sum among the others of one run.
            job: Picklable. It returns tensors of its own, which the sum may overwrite.
            shared: What every part needs. It is large, and the same object in every stage.
            parts: Picklable, and the same sequence in every run of the same job.
        """
        sums: Sums = {}
        for part in parts:
            add_into(sums, job(shared, part))
        return sums


def add_into(sums: Sums, more: Sums) -> None:
    for key, value in more.items():
        if key in sums:
            sums[key] += value
        else:
            sums[key] = value

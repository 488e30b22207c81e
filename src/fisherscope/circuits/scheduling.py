"""Reordering of gates into few, wide layers."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar


class OnWires(Protocol):
    @property
    def wires(self) -> tuple[int, ...]: ...


Gate = TypeVar("Gate", bound=OnWires)


def layers(
    gates: Iterable[Gate], kind: Callable[[Gate], int], kinds: int
) -> list[tuple[int, list[Gate]]]:
    """Group gates into layers of one kind each, every gate as early as its wires allow.

    Gates that share a wire keep their order, so the product is unchanged.

    Returns:
        Each layer's kind, from 0 to `kinds` - 1, and its gates.
    """
    reached: dict[int, int] = {}
    found: dict[int, list[Gate]] = {}
    for gate in gates:
        level = max([reached.get(wire, 0) for wire in gate.wires], default=0)
        level += (kind(gate) - level) % kinds
        found.setdefault(level, []).append(gate)
        for wire in gate.wires:
            reached[wire] = level
    return [(level % kinds, found[level]) for level in sorted(found)]

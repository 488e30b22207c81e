"""Giving up on a call that does far more work than usual, as a solver does near a singularity.

Work is counted in Python calls and not in seconds, so that a result never depends on the machine.
Counting slows the work by about a half.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

# These hold no solver, and may be in the middle of putting something back.
_UNCOUNTED = ("fisherscope.", "contextlib", "warnings", "threading", "numpy", "torch")


class OutOfPatience(BaseException):
    """Not an `Exception`, so that the code which it interrupts does not catch it."""


@dataclass
class CallCount:
    calls: int = 0


@contextmanager
def counting_calls(most: float = math.inf) -> Iterator[CallCount]:
    """Count this thread's calls of other people's code, and raise `OutOfPatience` after `most`."""
    count, earlier = CallCount(), sys.gettrace()

    def on_call(frame: FrameType, event: str, argument: Any) -> None:
        if not frame.f_globals.get("__name__", "").startswith(_UNCOUNTED):
            count.calls += 1
            if count.calls > most:
                raise OutOfPatience

    sys.settrace(on_call)
    try:
        yield count
    finally:
        sys.settrace(earlier)

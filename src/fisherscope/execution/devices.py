"""Under a default device of the user's, the library's own tensors still start on the CPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

_USERS: ContextVar[torch.device | None] = ContextVar("users_default_device", default=None)


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Seeded draws and NumPy live on the CPU, and are moved where they are needed."""
    found = torch.get_default_device()
    if found.type == "cpu":
        yield
        return
    token = _USERS.set(found)
    try:
        with torch.device("cpu"):
            yield
    finally:
        _USERS.reset(token)


def users_default_device() -> AbstractContextManager[Any]:
    """For the user's own code, which may count on it."""
    return _USERS.get() or nullcontext()

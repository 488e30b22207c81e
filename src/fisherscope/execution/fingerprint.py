"""A hash of a job's ingredients that is the same in every run."""

import dataclasses
import hashlib
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

# Checkpoints on disk hold hashes of class names, so a renamed class keeps its first name here.
_FIRST_NAMES = {"OutputMap": "Measurement"}


def digest(*values: Any) -> str:
    """Hash tensors, numbers and text, however deep they lie in containers and plain objects.

    Pickles would not do: they hold memory addresses. Functions count by name alone.
    """
    hashed = hashlib.blake2b(digest_size=16)
    seen: dict[int, Any] = {}

    def visit(value: Any) -> None:
        if isinstance(value, torch.Tensor):
            hashed.update(f"{value.dtype}{tuple(value.shape)}".encode())
            flat = value.detach().to_dense().resolve_conj().cpu().flatten().contiguous()
            hashed.update(flat.view(torch.uint8).numpy().data)
        elif isinstance(value, np.ndarray):
            visit(value.tolist() if value.dtype == object else (value.shape, value.tobytes()))
        elif isinstance(value, str | bytes | int | float | complex | np.generic | Enum | None):
            hashed.update(repr(value).encode())
        elif isinstance(value, Mapping):
            visit(list(value.items()))
        elif isinstance(value, list | tuple):
            hashed.update(f"[{len(value)}".encode())
            for item in value:
                visit(item)
        elif id(value) not in seen:
            seen[id(value)] = value
            name = getattr(value, "__qualname__", type(value).__qualname__)
            visit(_FIRST_NAMES.get(name, name))
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                visit([getattr(value, field.name) for field in dataclasses.fields(value)])
            elif type(value).__module__.startswith("fisherscope") or not callable(value):
                visit(getattr(value, "__dict__", None))

    visit(values)
    return hashed.hexdigest()

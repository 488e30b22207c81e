"""Refusal of jobs that cannot fit, before they allocate."""

import ctypes
import sys
from pathlib import Path

import psutil

from fisherscope.core.errors import TooLargeError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Return what this process can still allocate, under the machine's and its own limits."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            room.append(int(limit) - used.rss)
    if sys.platform != "win32":
        import resource

        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            room.append(address_space - used.vms)
    return max(0, min(room))


def return_freed_memory() -> None:
    """Have glibc give back the gaps between arrays that stay, which it seldom fills again."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def require_memory(size: float, *, job: str, remedy: str, device: object = "cpu") -> None:
    """Raise `TooLargeError` unless `size` bytes are free on `device`."""
    # Asking the system costs more than a small job does.
    if size < 2**26:
        return
    if str(device).startswith("cuda"):
        import torch

        gpu = torch.device(str(device))
        cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
        free = torch.cuda.mem_get_info(gpu)[0] + cached
    else:
        free = available_bytes()
    if size > free:
        raise TooLargeError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {remedy}"
        )

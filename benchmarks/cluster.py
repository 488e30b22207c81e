"""Two single-threaded dask workers against one, on draws and on particles.

Name "draws" or "particles" to run only that.
"""

import sys
from functools import partial
from typing import Any

import dask
import numpy as np
import torch
from distributed import Client, LocalCluster

import fisherscope as fs
from benchmarks.measure import check_agreement, show, target, timed

JOBS = {
    "draws of a tanh net 8-16-5": ((8, 16, 5), {"method": "sobol", "budget": 1536}),
    "particles of a tanh net 4-5-5": ((4, 5, 5), {"tolerance": 0.002}),
}
# As docs/integrals.md advises. Dask's default has glibc return every large tensor to the system.
ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


def measure(widths: tuple[int, int, int], client: Client, **options: Any) -> list[float]:
    features, hidden, classes = widths
    net = torch.nn.Sequential(
        torch.nn.Linear(features, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, classes)
    ).double()
    X = np.random.default_rng(0).standard_normal((100, features))
    result = fs.effective_dimension(
        net, X, n=1e4, family="categorical", domain=fs.Box(-1, 1), client=client, **options
    )
    return [result.value, result.lower, result.upper]


def on_workers(workers: int, name: str) -> tuple[float, list[float]]:
    """Time a job on a cluster that is alone: even an idle one takes a share of the cores."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(ALLOCATOR),
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        # Workers import torch at their first task.
        measure((2, 2, 2), client, method="sobol", budget=4096)
        widths, options = JOBS[name]
        return timed(partial(measure, widths, client, **options))


def main(chosen: list[str]) -> None:
    # The client only sorts results, and should not take a core from the workers.
    torch.set_num_threads(1)
    for name in JOBS:
        if chosen and name.split()[0] not in chosen:
            continue
        print(name)
        slow, first = on_workers(1, name)
        show("one worker", slow, "s")
        fast, second = on_workers(2, name)
        check_agreement(first, second, 1e-9)
        target("speed-up with two", slow / fast, least=1.6, unit="×")


if __name__ == "__main__":
    main(sys.argv[1:])

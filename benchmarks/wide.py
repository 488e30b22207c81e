"""Many parameters: a ReLU network 784-512-512-10 (d = 669,706) on 500 inputs."""

import torch

from benchmarks.measure import show, target, timed
from benchmarks.support.race import race

if __name__ == "__main__":
    ours, peer, memory = race("wide", ["nngeometry"])
    factor = torch.randn(4500, 4500, dtype=torch.float64)
    matrix = factor + factor.T
    solver, _ = timed(lambda: torch.linalg.eigvalsh(matrix))
    show("torch.linalg.eigvalsh alone, side 4,500", solver, "s")
    show("times faster than nngeometry's GramMatrix", peer / ours)
    target("time over the eigensolver's", ours / solver, most=1.6)
    target("peak memory", memory, most=1.5, unit="GB")

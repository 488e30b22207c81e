"""How the time of one quadrature step, a product with F, grows with the inputs."""

import numpy as np

import fisherscope as fs
from benchmarks.measure import show, target, timed
from benchmarks.support import networks


def step_seconds(inputs: int) -> float:
    F = fs.fisher_operator(*networks.wide(inputs), family="categorical")
    seconds, _ = timed(lambda: F @ np.ones(F.shape[0]), 4)
    show(f"{inputs:,} inputs", seconds, "s")
    return seconds


if __name__ == "__main__":
    few, many = step_seconds(6_000), step_seconds(60_000)
    target("time for ten times the inputs", many / few, most=11)

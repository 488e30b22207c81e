"""How close bounds and quadrature come to the exact value, on networks for digits."""

import sys
from functools import partial

import numpy as np
import torch

import fisherscope as fs
from benchmarks.measure import show, target, timed
from benchmarks.support.networks import on_digits

SIZES = [1e3, 6e4, 1e6]


def brackets() -> None:
    for state, steps, rank in (
        ("trained", 300, 1000),
        ("trained", 300, 200),
        ("untrained", 0, 1000),
    ):
        net, X = on_digits(64, 32, 24, 10, steps=steps)
        exact = fs.effective_dimension(net, X, n=SIZES, family="categorical").value
        bounds = fs.effective_dimension(net, X, n=SIZES, family="categorical", max_rank=rank)
        for n, lower, upper in zip(SIZES, bounds.lower / exact, bounds.upper / exact, strict=True):
            print(f"  {state}, max_rank={rank}, n={n:g}: {lower:.3f} to {upper:.3f} of exact")


def quadrature(seeds: int) -> None:
    net, digits = on_digits(64, 64, 48, 10)
    images = digits.view(-1, 8, 8)
    X = torch.cat([images, images.roll(1, dims=2), images.roll(-1, dims=2)])[:5000].flatten(1)
    options = {"n": 6e4, "family": "categorical"}
    seconds, exact = timed(lambda: fs.effective_dimension(net, X, **options).value, 1)
    show(f"64-64-48-10 on 5,000 inputs: exactly {exact:,.1f}", seconds, "s")
    options |= {"max_rank": 200, "tolerance": 0.03}
    results = []
    for seed in range(seeds):
        seconds, result = timed(partial(fs.effective_dimension, net, X, seed=seed, **options), 1)
        show(f"quadrature, seed {seed}: {result.lower:,.1f} to {result.upper:,.1f}", seconds, "s")
        results.append(result)
    widths = [(result.upper - result.lower) / 2 / result.value for result in results]
    target("widest relative half-width", max(widths), most=0.03)
    covered = [result.lower <= exact <= result.upper for result in results]
    target(f"share of {seeds} seeds that cover the exact value", float(np.mean(covered)), least=0.9)


if __name__ == "__main__":
    brackets()
    quadrature(int(sys.argv[1]) if sys.argv[1:] else 10)

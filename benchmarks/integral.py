"""Equation (1) for tanh networks: the sampler against plain draws that get the same time."""

import itertools
import sys
from typing import Any

import numpy as np
import torch

import fisherscope as fs
from benchmarks.measure import show, target, timed


def measure(widths: tuple[int, ...], **options: Any) -> Any:
    """Integrate a tanh classifier over [-1, 1]^d at n = 1e4, with 100 standard normal inputs."""
    pairs = itertools.pairwise(widths)
    layers = [layer for pair in pairs for layer in (torch.nn.Linear(*pair), torch.nn.Tanh())]
    X = np.random.default_rng(0).standard_normal((100, widths[0]))
    return fs.effective_dimension(
        torch.nn.Sequential(*layers[:-1]),
        X,
        n=1e4,
        family="categorical",
        domain=fs.Box(-1, 1),
        **options,
    )


def describe(result: Any) -> None:
    print(f"{result.d} parameters: {result.method}, {result.kind}")
    show("value", result.value, f"({result.lower:.2f} to {result.upper:.2f})")


def against_plain(result: Any, plain: Any) -> None:
    show(f"{len(plain.spectrum.traces):,} plain draws, less that value", plain.value - result.value)
    show("their effective sample size", plain.effective_sample_size, f"({plain.kind})")


def small() -> None:
    seconds, result = timed(lambda: measure((4, 5, 5), tolerance=0.0024), repeats=1)
    describe(result)
    target("half-width", (result.upper - result.lower) / 2, most=0.1)
    target("time", seconds, most=60, unit="s")
    print("Given the same time:")
    against_plain(result, measure((4, 5, 5), method="plain", seconds=seconds))


def large() -> None:
    seconds, result = timed(lambda: measure((8, 16, 5)), repeats=1)
    describe(result)
    show("time", seconds, "s")
    against_plain(result, measure((8, 16, 5), method="plain", budget=4000))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("small", "large"):
        {"small": small, "large": large}[name]()

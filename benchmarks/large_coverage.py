"""How often quadrature's 95% interval covers the exact dimension, where that can be known.

Name cases to run only those, and give FIRST:LAST to run only those seeds:

    python -m benchmarks.large_coverage trained 0:25
"""

import sys
from functools import cache
from typing import Any

import numpy as np
import torch

import fisherscope as fs
from benchmarks.coverage import one_process_a_core
from benchmarks.measure import show, target
from benchmarks.support.networks import mlp, on_digits
from fisherscope.fisher.large import products
from fisherscope.fisher.sources.autograd import plan
from tests.fisher.large import language
from tests.fisher.oracle import dimension


def digits(steps: int) -> tuple[Any, Any]:
    net, X = on_digits(64, 16, 10, steps=steps)
    return net, X[:400]


def dominated(strong: int) -> tuple[Any, Any]:
    """A linear model whose inputs have a few strong directions among many weak ones."""
    net, turn = mlp(400, 1), torch.linalg.qr(torch.randn(400, 400))[0]
    spreads = torch.cat([torch.logspace(0, -1, strong), torch.full((400 - strong,), 3e-4)])
    return net, torch.randn(600, 400) * spreads @ turn


CLASSES = {"family": "categorical", "max_rank": 1}
MEANS = {"family": "gaussian", "max_rank": 1, "n": 1e3, "tolerance": 0.2}
CASES = {
    "untrained": (lambda: digits(0), CLASSES | {"n": 1e4, "tolerance": 0.05}),
    "trained": (lambda: digits(200), CLASSES | {"n": 1e3, "tolerance": 0.1}),
    "trained-large-n": (lambda: digits(200), CLASSES | {"n": 1e8, "tolerance": 0.1}),
    "3-dominant": (lambda: dominated(3), MEANS),
    "20-dominant": (lambda: dominated(20), MEANS),
    "language": (
        lambda: (language.model(), language.texts()),
        {"params": language.PARAMS, "max_rank": 1, "n": 1e3, "tolerance": 0.1},
    ),
}


@cache
def workload(name: str) -> tuple[Any, Any]:
    # The routes that large models take: float32 products, and a vocabulary beyond columns.
    products._SMALL_BYTES = plan._COLUMN_ENTRIES = 0
    return CASES[name][0]()


def ends(name: str, seed: int) -> tuple[float, float]:
    result = fs.effective_dimension(*workload(name), seed=seed, **CASES[name][1])
    assert result.kind == "interval"
    return result.lower, result.upper


def truth(name: str) -> float:
    options = CASES[name][1]
    if name == "language":
        return dimension(language.fisher(), options["n"])
    return fs.effective_dimension(*workload(name), n=options["n"], family=options["family"]).value


def main(arguments: list[str]) -> None:
    spans = [range(*map(int, word.split(":"))) for word in arguments if ":" in word]
    seeds, covered = spans[0] if spans else range(100), []
    with one_process_a_core() as pool:
        for name in [word for word in arguments if ":" not in word] or CASES:
            lower, upper = np.array(list(pool.map(ends, [name] * len(seeds), seeds))).T
            exact = truth(name)
            covered.append(100 * np.mean((lower <= exact) & (exact <= upper)))
            width = 100 * np.mean(upper - lower) / 2 / exact
            show(f"{name}: {exact:,.1f} ± {width:.1f}%, {len(seeds)} seeds", covered[-1], "% cover")
    target("the least coverage", min(covered), least=93, unit="%")


if __name__ == "__main__":
    main(sys.argv[1:])

"""How often the 95% interval of an integral covers a value that is known independently.

Name problems to run only those, and give FIRST:LAST to run only those seeds:

    python -m benchmarks.coverage product-50 0:25
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks.measure import show, target
from tests.dimension import known_integrals as known

N = 1e4
PROBLEMS = {
    "smooth-2": (lambda: known.coins(2), {}),
    "triangle-2": (known.ordered_rates, {}),
    "ball-12": (lambda: known.radial(12), {}),
    "skewed-4": (lambda: known.rates(4, slope=4), {"method": "plain", "tolerance": 0.02}),
    "jumps-16": (lambda: known.hinges(16), {"tolerance": 0.02}),
    "product-50": (lambda: known.rates(50), {}),
}


def one_process_a_core() -> ProcessPoolExecutor:
    """Seeds are independent, and models this small gain nothing from torch's threads."""
    workers = min(8, torch.get_num_threads())
    return ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,))


def ends(name: str, seed: int) -> tuple[float, float, float, str]:
    problem, options = PROBLEMS[name]
    result = problem().measure(N, seed=seed, **options)
    return result.value, result.lower, result.upper, result.method


def study(name: str, seeds: range, pool: ProcessPoolExecutor) -> None:
    truth = PROBLEMS[name][0]().truth(N)
    *numbers, methods = zip(*pool.map(ends, [name] * len(seeds), seeds), strict=True)
    values, lower, upper = map(np.array, numbers)
    print(f"{name}: {' or '.join(sorted(set(methods)))}, {len(seeds)} seeds")
    show("true value", truth)
    show("mean error", (values - truth).mean())
    show("mean half-width", (upper - lower).mean() / 2)
    # An infinite end would cover anything, so it counts as a miss.
    covered = (lower <= truth) & (truth <= upper) & np.isfinite(upper)
    target("coverage", 100 * covered.mean(), least=90, unit="%")


def main(arguments: list[str]) -> None:
    spans = [range(*map(int, word.split(":"))) for word in arguments if ":" in word]
    names = [word for word in arguments if ":" not in word] or list(PROBLEMS)
    with one_process_a_core() as pool:
        for name in names:
            study(name, spans[0] if spans else range(100), pool)
    if "product-50" in names:
        problem = known.rates(50)
        plain = problem.measure(N, method="plain", budget=50_000)
        show("product-50: error of 50,000 plain draws", plain.value - problem.truth(N))


if __name__ == "__main__":
    main(sys.argv[1:])

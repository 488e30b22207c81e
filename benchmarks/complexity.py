"""How often the interval of `fs.complexity` covers a known volume, and the exact sum's speed."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np
import torch
from scipy import special

import fisherscope as fs
from benchmarks.coverage import one_process_a_core
from benchmarks.measure import check_agreement, show, target, timed

SEEDS = 100


def dirichlet_volume(categories: int) -> float:
    return categories / 2 * math.log(math.pi) - math.lgamma(categories / 2)


def die(categories: int) -> tuple[Any, ...]:
    """F is singular on the constraint's wall."""
    model = fs.FunctionModel(
        lambda theta: torch.cat([theta, 1 - theta.sum(0, keepdim=True)]),
        [1 / categories] * (categories - 1),
    )
    domain = fs.Box(0, 1, where=lambda theta: theta.sum() < 1)
    return model, None, "probabilities", domain, dirichlet_volume(categories)


def broken_stick(categories: int) -> tuple[Any, ...]:
    """Most of the volume lies in one corner of the box."""

    def probabilities(theta: torch.Tensor) -> torch.Tensor:
        one = torch.ones_like(theta[:1])
        return torch.cat([theta, one]) * torch.cat([one, (1 - theta).cumprod(0)])

    model = fs.FunctionModel(probabilities, [0.5] * (categories - 1))
    return model, None, "probabilities", fs.Box(0, 1), dirichlet_volume(categories)


def ordered_coins(d: int) -> tuple[Any, ...]:
    model = fs.FunctionModel(lambda theta, coin: theta[coin], [0.5] * d)
    domain = fs.Box(0, 1, where=lambda theta: (theta.diff() > 0).all())
    volume = d * math.log(math.pi / math.sqrt(d)) - math.lgamma(d + 1)
    return model, np.arange(d), "probabilities", domain, volume


def saturated_logistic(d: int) -> tuple[Any, ...]:
    """With one input for each weight, the volume is that of d coins, whatever the inputs."""
    inputs = np.eye(d) + np.random.default_rng(0).normal(size=(d, d)) / (2 * d)
    model = fs.FunctionModel(lambda theta, x: x @ theta, [0.0] * d)
    return model, inputs, "bernoulli", fs.Box(-60, 60), d * math.log(math.pi / math.sqrt(d))


PROBLEMS = {
    "3 categories, in a triangle": (die, 3),
    "5 categories, in a simplex": (die, 5),
    "10 categories, by stick-breaking": (broken_stick, 10),
    "3 ordered coins": (ordered_coins, 3),
    "logistic, 4 weights in a wide box": (saturated_logistic, 4),
}


def trial(name: str, seed: int) -> tuple[bool, int]:
    """Return whether the interval covers the truth, and the Fisher matrices that it took."""
    make, size = PROBLEMS[name]
    model, X, family, domain, log_volume = make(size)
    r = fs.complexity(model, X, n=1e6, family=family, domain=domain, tolerance=0.02, seed=seed)
    truth = r.d / 2 * math.log(1e6 / (2 * math.pi)) + log_volume
    return r.kind == "interval" and r.lower <= truth <= r.upper, r.evaluations


def coverage(name: str, pool: Executor) -> None:
    covered, evaluations = zip(*pool.map(trial, [name] * SEEDS, range(SEEDS)), strict=True)
    target(f"{name}: intervals that cover", 100 * np.mean(covered), least=90, unit="%")
    show(f"{name}: Fisher matrices for ±0.02", np.median(evaluations))


def recurrence(categories: int, n: int) -> float:
    """Kontkanen and Myllymäki's (2007) linear-time recurrence, in logarithms."""
    k = np.arange(n + 1)
    orders = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    binary = special.logsumexp(orders + special.xlogy(k, k / n) + special.xlogy(n - k, 1 - k / n))
    before, last = 0.0, float(binary)
    for step in range(1, categories - 1):
        before, last = last, last + math.log1p(n / step * math.exp(before - last))
    return last


def main() -> None:
    with one_process_a_core() as pool:
        for name in PROBLEMS:
            coverage(name, pool)
    ours, value = timed(lambda: fs.multinomial_complexity(1000, 10**6))
    theirs, expected = timed(lambda: recurrence(1000, 10**6))
    check_agreement(value, expected, 1e-9)
    show("multinomial, n = 1e6: times faster than the recurrence", theirs / ours)


if __name__ == "__main__":
    main()

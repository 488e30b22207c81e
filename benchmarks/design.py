"""Choosing 50 of 100,000 candidates for 20 parameters, against plain central differences alone."""

from collections.abc import Callable

import numpy as np

import fisherscope as fs
from benchmarks.measure import check_agreement, show, target, timed

CANDIDATES, COUNT, SD = 100_000, 50, 0.1


def peaks(x: np.ndarray, *p: float) -> np.ndarray:
    shapes = (p[at] * np.exp(-(((x - p[at + 1]) / p[at + 2]) ** 2)) for at in range(0, 18, 3))
    return p[18] + p[19] * x + sum(shapes)


def single_index(x: np.ndarray, *p: float) -> np.ndarray:
    return np.tanh(x @ p)


def central_differences(f: Callable, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    steps = 1e-6 * np.eye(len(theta))
    return np.column_stack([(f(x, *theta + h) - f(x, *theta - h)) / 2e-6 for h in steps])


def compare(label: str, f: Callable, x: np.ndarray, theta: np.ndarray) -> None:
    plain, jacobian = timed(lambda: central_differences(f, x, theta))
    show(f"{label}: Jacobian by central differences", plain, "s")
    for repeats in (True, False):
        model, name = fs.CurveModel(f, theta), f"{label}, repeats={repeats}"
        ours, plan = timed(
            lambda m=model, r=repeats: fs.design(m, x, count=COUNT, sd=SD, repeats=r)
        )
        rows = jacobian[plan.indices] / SD
        errors = np.linalg.inv(rows.T @ rows).diagonal() ** 0.5
        check_agreement(list(plan.standard_errors.values()), errors, 1e-6)
        show(f"{name}: whole plan", ours, "s")
        show(f"{name}: guaranteed efficiency", plan.efficiency)
        target(f"{name}: ratio of times", ours / plain, most=10)


def main() -> None:
    heights, centres = np.linspace(1, 2, 6), np.linspace(1, 9, 6)
    theta = np.r_[np.column_stack([heights, centres, np.full(6, 0.6)]).ravel(), 0.5, 0.1]
    compare("six peaks", peaks, np.linspace(0, 10, CANDIDATES), theta)
    cloud = np.random.default_rng(0).normal(size=(CANDIDATES, 20))
    compare("20 predictors", single_index, cloud, np.full(20, 0.1))


if __name__ == "__main__":
    main()

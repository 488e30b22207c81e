"""Active learning on digits: `design` against random and least-confident choice.

Each run starts from one label a class, adds batches from a pool of 1,200, and is scored on the
other 597 digits. The rules share the splits, the starts and the initial weights.
"""

import sys

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fisherscope as fs
from benchmarks.measure import show

POOL, BATCH, SHOWN = 1200, 20, (30, 70, 130)
RULES = ("random", "least confident", "design")
PRIOR_PRECISION = 0.1


def fitted(hidden: int, X: Tensor, y: Tensor, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    layers = [nn.Linear(64, hidden), nn.Tanh()] if hidden else []
    net = nn.Sequential(*layers, nn.Linear(hidden or 64, 10))
    optimiser = torch.optim.LBFGS(net.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = PRIOR_PRECISION / 2 * sum(p.square().sum() for p in net.parameters())
        total = nn.functional.cross_entropy(net(X), y, reduction="sum") + penalty
        total.backward()
        return total

    optimiser.step(loss)
    return net


def chosen(rule: str, net: nn.Module, pool: Tensor, known: Tensor) -> np.ndarray:
    if rule == "random":
        return torch.randperm(len(pool))[:BATCH].numpy()
    if rule == "least confident":
        return net(pool).softmax(dim=1).amax(dim=1).argsort()[:BATCH].numpy()
    options = {"family": "categorical", "prior_precision": PRIOR_PRECISION, "repeats": False}
    return fs.design(net, pool, count=BATCH, X=known, **options).indices


def accuracies(rule: str, hidden: int, X: Tensor, y: Tensor, seed: int) -> list[float]:
    order = np.random.default_rng(seed).permutation(len(X))
    pool, test = order[:POOL], order[POOL:]
    known, found = pool[np.unique(y[pool], return_index=True)[1]], []
    while True:
        net = fitted(hidden, X[known], y[known], seed)
        if len(known) in SHOWN:
            found.append(100 * float((net(X[test]).argmax(dim=1) == y[test]).float().mean()))
        if len(known) == SHOWN[-1]:
            return found
        pool = pool[~np.isin(pool, known)]
        known = np.r_[known, pool[chosen(rule, net, X[pool], X[known])]]


def main(runs: int = 8) -> None:
    digits = load_digits()
    X, y = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    for name, hidden in (("linear", 0), ("tanh 64-32-10", 32)):
        for rule in RULES:
            found = np.array([accuracies(rule, hidden, X, y, seed) for seed in range(runs)])
            for labels, column in zip(SHOWN, found.T, strict=True):
                error = column.std(ddof=1) / runs**0.5
                show(
                    f"{name}, {rule}: accuracy at {labels} labels",
                    column.mean(),
                    f"% ± {error:.1f}",
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Fisher-vector products and ten eigenpairs, against curvlinops, on the wide network."""

from typing import Any

import numpy as np
import scipy.sparse.linalg
import torch
from torch import nn

from benchmarks.measure import PEERS, check_agreement, isolated, show, target, timed
from benchmarks.support import networks

INPUTS = 2000


def _product(operator: Any) -> tuple[float, list[float]]:
    vector = np.random.default_rng(0).standard_normal(operator.shape[0]).astype(operator.dtype)
    seconds, product = timed(lambda: operator @ vector, 5)
    return seconds, [float(np.linalg.norm(product)), float(product @ vector)]


def ours(inputs: int, eigenpairs: bool) -> tuple[float, list[float]]:
    import fisherscope as fs

    net, X = networks.wide(inputs)
    if not eigenpairs:
        return _product(fs.fisher_operator(net, X, family="categorical"))
    build = fs.fisher_operator
    seconds, top = timed(lambda: build(net, X, family="categorical").eigenpairs(10), 1)
    return seconds, top.values.tolist()


def theirs(inputs: int, eigenpairs: bool) -> tuple[float, list[float]]:
    """One batch, which is its fastest, and SciPy's `eigsh` at our own tolerance."""
    from curvlinops import GGNLinearOperator

    net, X = networks.wide(inputs)
    data = [(X, torch.zeros(len(X), dtype=torch.long))]
    operator = GGNLinearOperator(
        net, nn.CrossEntropyLoss(), list(net.parameters()), data, check_deterministic=False
    ).to_scipy()
    if not eigenpairs:
        return _product(operator)
    start = np.random.default_rng(0).standard_normal(operator.shape[0]).astype(operator.dtype)
    seconds, found = timed(lambda: scipy.sparse.linalg.eigsh(operator, 10, v0=start, tol=3e-5), 1)
    return seconds, found[0][::-1].tolist()


if __name__ == "__main__":
    for label, eigenpairs, least in (("one product", False, 1.5), ("ten eigenpairs", True, 2)):
        own, found = isolated("benchmarks.products", "ours", INPUTS, eigenpairs)
        peer, expected = isolated("benchmarks.products", "theirs", INPUTS, eigenpairs, python=PEERS)
        check_agreement(found, expected, 1e-3)
        show(f"{label}: fisherscope", own, "s")
        show(f"{label}: curvlinops", peer, "s")
        target("times faster", peer / own, least=least)

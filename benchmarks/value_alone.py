"""The wide network's value alone, by `spectrum=False`, against the eigensolver and nngeometry."""

import torch

import fisherscope as fs
from benchmarks.measure import PEERS, check_agreement, isolated, show, target, timed
from benchmarks.support import networks

if __name__ == "__main__":
    net, X = networks.wide()
    options = {"n": networks.N, "family": "categorical"}
    ours, result = timed(lambda: fs.effective_dimension(net, X, spectrum=False, **options))
    assert "Cholesky" in result.engine
    show("fisherscope", ours, "s")
    peer, value = isolated("benchmarks.support.peers", "by_cholesky", "wide", 2, python=PEERS)
    check_agreement(result.value, value, 2e-3)
    show("nngeometry's GramMatrix, and a Cholesky factor", peer, "s")
    factor = torch.randn(4500, 4500, dtype=torch.float64)
    matrix = factor + factor.T
    solver, _ = timed(lambda: torch.linalg.eigvalsh(matrix), 2)
    show("torch.linalg.eigvalsh alone, side 4,500", solver, "s")
    target("time over the eigensolver's", ours / solver, most=0.5)
    target("times faster than nngeometry", peer / ours, least=2.5)

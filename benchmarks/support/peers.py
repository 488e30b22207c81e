"""The effective dimension as other tools give it. Each function returns its time and its value.

The peers keep their default float32 for the Jacobian and its products, and get the fastest batch
size that we found for each. Eigenvalues are float64 for all.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import timed
from benchmarks.support import networks


def dimension(matrices: Tensor, d: int) -> float:
    """Equation (1), from Fisher or Gram matrices of shape (draws, side, side)."""
    eigenvalues = torch.linalg.eigvalsh(matrices.double()).clamp(min=0)
    kappa = networks.N / (2 * math.pi)
    halves = torch.log1p(kappa * d * eigenvalues / eigenvalues.sum(dim=1).mean()).sum(dim=1) / 2
    return 2 * (float(halves.logsumexp(0)) - math.log(len(halves))) / math.log(kappa)


def _whitened(logits: Tensor) -> Tensor:
    """Return C - 1 outputs whose Jacobian J gives the Fisher matrix JᵀJ, by stick-breaking."""
    p = logits.detach().softmax(-1)
    tails = p.flip(-1).cumsum(-1).flip(-1)
    later = (p * logits).flip(-1).cumsum(-1).flip(-1)[..., 1:] / tails[..., 1:]
    return (p[..., :-1] * tails[..., 1:] / tails[..., :-1]).sqrt() * (logits[..., :-1] - later)


def _rows(net: nn.Module, parameters: dict[str, Tensor], X: Tensor) -> Tensor:
    def one(parameters: dict[str, Tensor], x: Tensor) -> Tensor:
        return _whitened(functional_call(net, parameters, x[None])[0])

    jacobians = vmap(jacrev(one), in_dims=(None, 0))(parameters, X)
    return torch.cat([jacobian.flatten(2) for jacobian in jacobians.values()], dim=2).flatten(0, 1)


def _torch_func(net: nn.Module, X: Tensor, d: int) -> Tensor:
    parameters = {name: p.detach() for name, p in net.named_parameters()}
    batches = (_rows(net, parameters, batch) for batch in X.split(128))
    if d < 9 * len(X):
        return sum(rows.T @ rows for rows in batches)
    rows = torch.cat(list(batches))
    return rows @ rows.T


def _nngeometry(net: nn.Module, X: Tensor, d: int) -> Tensor:
    from nngeometry import FIM, GramMatrix
    from nngeometry.object import PMatDense

    if d < 9 * len(X):
        loader = DataLoader(TensorDataset(X), batch_size=600)
        return FIM(
            net, loader, PMatDense, variant="regression", function=lambda x: _whitened(net(x))
        ).to_torch()
    loader = DataLoader(TensorDataset(X), batch_size=len(X))
    gram = GramMatrix(net, loader, function=lambda x: _whitened(net(x))).to_torch()
    return gram.reshape(9 * len(X), -1)


def _curvlinops(net: nn.Module, X: Tensor, d: int) -> Tensor:
    from curvlinops import GGNLinearOperator

    data = [(X, torch.zeros(len(X), dtype=torch.long))]
    operator = GGNLinearOperator(
        net, nn.CrossEntropyLoss(), list(net.parameters()), data, check_deterministic=False
    )
    return torch.cat([operator @ columns for columns in torch.eye(d).split(64, dim=1)], dim=1)


_PEERS: dict[str, Callable[[nn.Module, Tensor, int], Tensor]] = {
    "torch.func": _torch_func,
    "nngeometry": _nngeometry,
    "curvlinops": _curvlinops,
}


def at_current_weights(peer: str, workload: str, repeats: int) -> tuple[float, float]:
    net, X = getattr(networks, workload)()
    d = sum(p.numel() for p in net.parameters())
    return timed(lambda: dimension(_PEERS[peer](net, X, d).detach()[None], d), repeats)


def by_cholesky(workload: str, repeats: int) -> tuple[float, float]:
    """nngeometry's matrix, with a float64 factor in place of the eigenvalues."""
    net, X = getattr(networks, workload)()
    d, kappa = sum(p.numel() for p in net.parameters()), networks.N / (2 * math.pi)

    def value() -> float:
        matrix = _nngeometry(net, X, d).detach().double()
        matrix.mul_(kappa * d / matrix.trace()).diagonal().add_(1)
        return 2 * float(torch.linalg.cholesky(matrix).diagonal().log().sum()) / math.log(kappa)

    return timed(value, repeats)


def nested_vmap(chunk: int | None, float64: bool) -> tuple[float, float]:
    net, X, thetas = networks.box()
    shapes = {name: p.shape for name, p in net.named_parameters()}

    def fisher(theta: Tensor) -> Tensor:
        parts = zip(shapes.items(), theta.split([s.numel() for s in shapes.values()]), strict=True)
        rows = _rows(net, {name: part.view(shape) for (name, shape), part in parts}, X)
        rows = rows.double() if float64 else rows
        return rows.T @ rows

    return timed(lambda: dimension(vmap(fisher, chunk_size=chunk)(thetas), thetas.shape[1]), 5)

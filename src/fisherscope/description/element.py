"""The volume element sqrt det F, and how much of it rounding leaves in doubt."""

import math

import torch
from torch import Tensor

from fisherscope.description.trials import RepeatedTrials
from fisherscope.execution.runner import Sums

_EPSILON = torch.finfo(torch.float64).eps


def volume_elements(experiment: RepeatedTrials, thetas: Tensor) -> Sums:
    """Return logarithms for each θ.

    Returns:
        `logs`, of sqrt det F, which is -inf where F is singular to rounding; `ceilings`, of the
        most that rounding could hide; and `faces`, shape (draws, d), of sqrt det F without each
        parameter in turn.
    """
    matrices = experiment.fisher_matrices(thetas).cpu()
    diagonal = matrices.diagonal(dim1=1, dim2=2)
    tiny = torch.finfo(torch.float64).tiny
    noise = (4 * experiment.rounding) ** 2 * diagonal.sum(dim=1, keepdim=True)
    scales = torch.maximum(diagonal, noise).clamp_min(tiny)
    # With a unit diagonal, small eigenvalues come from dependence and never from the units of θ.
    roots = scales.rsqrt()
    values, vectors = torch.linalg.eigh(matrices * roots[:, :, None] * roots[:, None, :])
    squares = vectors.square()
    floors = 4 * experiment.d * _EPSILON + torch.einsum("ni,nij->nj", noise / scales, squares)
    regular = (values > 4 * floors).all(dim=1)
    log_scale = scales.log().sum(dim=1)
    safe = values.clamp_min(tiny)
    logs = torch.where(regular, (log_scale + safe.log().sum(dim=1)) / 2, -math.inf)
    variances = torch.einsum("nij,nj->ni", squares, 1 / safe.clamp_min(_EPSILON))
    return {
        "logs": logs,
        "ceilings": (log_scale + (safe + floors).log().sum(dim=1)) / 2,
        "faces": logs[:, None] + (variances.log() - scales.log()) / 2,
    }

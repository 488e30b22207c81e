"""Roots of the Fisher matrices of `torch.distributions`, in the parameters that torch uses.

Each function takes parameters of shape (..., k) and returns shape (..., rows, k).
"""

import math

import torch
from torch import Tensor


def _trigamma(x: Tensor) -> Tensor:
    # torch.polygamma(1, x) keeps only about nine digits.
    return torch.special.zeta(2.0, x)


def _diagonal(*entries: Tensor) -> Tensor:
    return torch.diag_embed(torch.stack(entries, dim=-1))


def _factor(information: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(information, upper=True)
    return torch.where(failed[..., None, None] > 0, torch.nan, factor)


def _factor_of_rows(*rows: list[Tensor]) -> Tensor:
    return _factor(torch.stack([torch.stack(row, dim=-1) for row in rows], dim=-2))


def normal(parameters: Tensor) -> Tensor:
    scale = parameters[..., 1]
    return _diagonal(1 / scale, math.sqrt(2) / scale)


def normal_mean(parameters: Tensor) -> Tensor:
    return normal(parameters)[..., :1, :]


def half_normal(parameters: Tensor) -> Tensor:
    return _diagonal(math.sqrt(2) / parameters[..., 0])


def laplace(parameters: Tensor) -> Tensor:
    return _diagonal(1 / parameters[..., 1], 1 / parameters[..., 1])


def cauchy(parameters: Tensor) -> Tensor:
    return laplace(parameters) / math.sqrt(2)


def exponential(parameters: Tensor) -> Tensor:
    return _diagonal(1 / parameters[..., 0])


def poisson(parameters: Tensor) -> Tensor:
    return _diagonal(parameters[..., 0].rsqrt())


def geometric(parameters: Tensor) -> Tensor:
    success = parameters[..., 0]
    return _diagonal((1 - success).rsqrt() / success)


def negative_binomial(parameters: Tensor) -> Tensor:
    """In the logit, with the count r fixed: the information is r·p."""
    logit, count = parameters.unbind(dim=-1)
    deviation = (count * logit.sigmoid()).sqrt()
    return torch.stack([deviation, torch.zeros_like(count)], dim=-1).unsqueeze(-2)


def gamma(parameters: Tensor) -> Tensor:
    shape, rate = parameters.unbind(dim=-1)
    return _factor_of_rows([_trigamma(shape), -1 / rate], [-1 / rate, shape / rate**2])


def dirichlet(concentration: Tensor) -> Tensor:
    total = _trigamma(concentration.sum(dim=-1))[..., None, None]
    return _factor(torch.diag_embed(_trigamma(concentration)) - total)


def student(parameters: Tensor) -> Tensor:
    """In the location, the scale and the degrees of freedom ν."""
    _, scale, nu = parameters.unbind(dim=-1)
    zero, cross = torch.zeros_like(nu), -2 / ((nu + 1) * (nu + 3) * scale)
    tails = (_trigamma(nu / 2) - _trigamma((nu + 1) / 2)) / 4
    return _factor_of_rows(
        [(nu + 1) / ((nu + 3) * scale**2), zero, zero],
        [zero, 2 * nu / ((nu + 3) * scale**2), cross],
        [zero, cross, tails - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))],
    )


def multivariate_normal(parameters: Tensor) -> Tensor:
    """In the mean and the flattened factor L: |L⁻¹dμ|² + ½|M + Mᵀ|², where M = L⁻¹dL."""
    size = math.isqrt(parameters.shape[-1])
    identity = torch.eye(size, dtype=parameters.dtype, device=parameters.device)
    factor = parameters[..., size:].unflatten(-1, (size, size))
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    row, column = torch.tril_indices(size, size, device=parameters.device)
    entries = (inverse[..., row, :, None] * identity[column, None, :]).flatten(-2)
    entries = entries * (1 + identity[row, column, None]).sqrt()
    pad = torch.nn.functional.pad
    return torch.cat([pad(inverse, (0, size**2)), pad(entries, (size, 0))], dim=-2)


def multivariate_normal_mean(parameters: Tensor) -> Tensor:
    return multivariate_normal(parameters)[..., : math.isqrt(parameters.shape[-1]), :]

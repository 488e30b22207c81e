"""Families of real-valued observations."""

import math

import torch
from torch import Tensor

from fisherscope.core.arguments import real_number
from fisherscope.core.errors import InputError
from fisherscope.families.base import MatrixFreeFamily, Outcomes
from fisherscope.families.roots import DiagonalRoot, Root

_LOG_TWO_PI = math.log(2 * math.pi)


class Gaussian(MatrixFreeFamily):
    """`"gaussian"`: means of independent observations, each with information 1/sd².

    Args:
        sd: The standard deviation of the noise. It scales the Fisher matrix, so it has no effect
            on the effective dimension.
    """

    name = "gaussian"

    def __init__(self, *, sd: float = 1.0) -> None:
        self.sd = real_number("sd", sd, above=0)
        if not 1e-150 <= self.sd <= 1e150:
            raise InputError(f"sd={self.sd:g} cannot be squared in float64. Rescale the targets.")

    def _operator(self, outputs: Tensor) -> Root:
        return DiagonalRoot(torch.full_like(outputs, 1 / self.sd))

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        terms = ((y - outputs) / self.sd).square() + 2 * math.log(self.sd) + _LOG_TWO_PI
        return terms.sum(dim=-1) / -2

    def _outcomes(self, k: int) -> Outcomes:
        return Outcomes((k,))


class GaussianLogVariance(MatrixFreeFamily):
    """`"gaussian_logvar"`: means and log variances, with information 1/variance and ½.

    The model returns the pair, or one tensor whose last axis has the means in its first half.
    """

    name = "gaussian_logvar"

    def _operator(self, outputs: Tensor) -> Root:
        if outputs.shape[-1] % 2:
            raise InputError(
                f'The family "gaussian_logvar" needs a log variance for each mean, and the last '
                f"axis has {outputs.shape[-1]} entries. Return the means, then the log variances."
            )
        log_variance = outputs.chunk(2, dim=-1)[1]
        halves = [(-log_variance / 2).exp(), torch.full_like(log_variance, 0.5**0.5)]
        return DiagonalRoot(torch.cat(halves, dim=-1))

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = outputs.chunk(2, dim=-1)
        terms = ((y - mean) * (-log_variance / 2).exp()).square() + log_variance + _LOG_TWO_PI
        return terms.sum(dim=-1) / -2

    def _outcomes(self, k: int) -> Outcomes:
        return Outcomes((k // 2,))

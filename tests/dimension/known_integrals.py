"""Models whose equation (1) reduces to integrals in one or two variables, done here with SciPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import integrate

import fisherscope as fs
from fisherscope.models.rows import RowModel


@dataclass(frozen=True)
class Known:
    """A model with no inputs, a domain, and the true effective dimension at any n."""

    model: Any
    family: str | None
    domain: Any
    truth: Callable[[float], float]

    def measure(self, n=1e4, **options):
        return fs.effective_dimension(
            self.model, n=n, family=self.family, domain=self.domain, **options
        )

    def spectrum(self, **options):
        return fs.fisher_spectrum(self.model, family=self.family, domain=self.domain, **options)


def _function(f, d):
    return fs.FunctionModel(lambda theta: f(theta)[None], np.zeros(d))


def _dimension(mean, diagonal, d, n):
    """Equation (1) for F = diag(diagonal(*point)), where `mean` averages over the domain."""
    kappa = n / (2 * math.pi)
    scale = kappa * d / mean(lambda *point: sum(diagonal(*point)))
    cubes = mean(lambda *point: math.prod(math.sqrt(1 + scale * f) for f in diagonal(*point)))
    return 2 * math.log(cubes) / math.log(kappa)


def _interval_mean(g):
    return integrate.quad(g, -1, 1, points=[0], epsabs=0, epsrel=1e-11, limit=200)[0] / 2


class _Diagonal(RowModel):
    """F = diag(information(θ)), written down. Autograd would take d passes for each matrix."""

    engine, noise, family = "closed form", 0.0, fs.families.Gaussian()

    def __init__(self, information, d):
        self.information, self.warnings = information, []
        self.names = [f"theta[{i}]" for i in range(d)]
        self.d, self.theta = d, torch.zeros(d, dtype=torch.float64)
        self.rows_per_input, self.bytes_per_pair = d, 8 * d * d

    def rows(self, thetas, inputs):
        return torch.diag_embed(self.information(thetas).sqrt())[:, None]

    def outputs(self, thetas, inputs):
        """Only a checkpoint reads these, to recognise the model."""
        return self.information(thetas)[:, None, None]

    def jacobians(self, thetas, inputs):
        raise AssertionError("An integral over the domain needs the rows alone.")


def _product(information, d):
    """F is diagonal with entries information(θᵢ), so the integral is a d-th power."""

    def diagonal(t):
        return [information(torch.tensor(t, dtype=torch.float64)).item()]

    return Known(
        _Diagonal(information, d),
        None,
        fs.Box(-1, 1),
        lambda n: d * _dimension(_interval_mean, diagonal, 1, n),
    )


def rates(d, slope=6.0):
    """Poisson counts with log rates slope·θ. One corner of the box carries the integral."""
    return _product(lambda theta: (slope * theta).exp(), d)


def rates_by_autograd(d, slope=6.0):
    """The same as a torch function, which also gives the sampler gradients."""
    model = _function(lambda theta: slope * theta, d)
    return replace(rates(d, slope), model=model, family="poisson")


def coins(d, slope=8.0):
    """Coins with logits slope·θ. The centre of the box carries the integral."""
    return _product(lambda theta: (slope * theta / 2).cosh() ** -2, d)


def hinges(d):
    """Gaussian means relu(θ). F jumps from 0 to 1, and its gradient is zero everywhere."""
    return _product(lambda theta: (theta > 0).double(), d)


def ordered_rates():
    """Two log rates 2θ₁ and θ₂, on the triangle θ₁ < θ₂."""

    def mean(g):
        return integrate.dblquad(g, -1, 1, -1, lambda second: second, epsrel=1e-9)[0] / 2

    return Known(
        _function(lambda theta: theta * torch.tensor([2.0, 1.0]), 2),
        "poisson",
        fs.Box(-1, 1, where=lambda theta: theta[0] < theta[1]),
        lambda n: _dimension(mean, lambda a, b: [4 * math.exp(2 * a), math.exp(b)], 2, n),
    )


def ordered_product(d):
    """`rates` where θ₁ < θ₂. It is symmetric in the two, so the constraint changes nothing."""
    return replace(rates(d), domain=fs.Box(-1, 1, where=lambda t: t[0] < t[1]))


def radial(d, radius=1.5):
    """Gaussian means θ(1 + |θ|²) on a ball: F has a radial eigenvalue and d - 1 equal others."""

    def mean(g):
        return integrate.quad(lambda u: g(radius**2 * u ** (2 / d)), 0, 1, epsrel=1e-10)[0]

    def diagonal(square):
        return [(1 + 3 * square) ** 2, *[(1 + square) ** 2] * (d - 1)]

    return Known(
        _function(lambda theta: theta * (1 + theta.square().sum()), d),
        "gaussian",
        fs.Ball(radius),
        lambda n: _dimension(mean, diagonal, d, n),
    )


def shared_rate(d, slope=2.5):
    """One count with log rate slope·Σθ. F has rank 1, and rare draws carry even its mean trace."""
    grid = np.linspace(-1, 1, 2001)
    uniform = np.r_[0.5, np.ones(len(grid) - 2), 0.5] / (len(grid) - 1)
    density = uniform
    for _ in range(d - 1):
        density = np.convolve(density, uniform)
    totals = np.linspace(-d, d, len(density))

    def mean(g):
        return float(density @ [g(total) for total in totals])

    return Known(
        _function(lambda theta: slope * theta.sum(), d),
        "poisson",
        fs.Box(-1, 1),
        lambda n: _dimension(mean, lambda total: [math.exp(slope * total)], d, n),
    )

"""Posteriors in closed form, for `delta_estimate`, `generalization_error`, `project` and `risk`."""

from fisherscope.api.posteriors.conjugate import Dirichlet, GammaPoisson, GaussianMean, NormalGamma
from fisherscope.api.posteriors.laplace import Laplace
from fisherscope.api.posteriors.regression import LinearRegression

__all__ = [
    "Dirichlet",
    "GammaPoisson",
    "GaussianMean",
    "Laplace",
    "LinearRegression",
    "NormalGamma",
]

"""Posteriors, for `delta_estimate`, `generalization_error`, `project` and `risk`."""

from fisherscope.api.posteriors.laplace import Laplace
from fisherscope.api.posteriors.sampled import Sampled
from fisherscope.generalization.conjugate.dirichlet import Dirichlet
from fisherscope.generalization.conjugate.gaussian import GaussianMean, NormalGamma
from fisherscope.generalization.conjugate.poisson import GammaPoisson
from fisherscope.generalization.conjugate.regression import LinearRegression

__all__ = [
    "Dirichlet",
    "GammaPoisson",
    "GaussianMean",
    "Laplace",
    "LinearRegression",
    "NormalGamma",
    "Sampled",
]

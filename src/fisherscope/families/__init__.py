"""What a model's outputs mean. Pass one as `family=`, or subclass `Family` to add your own."""

from fisherscope.families.base import Family
from fisherscope.families.continuous import Gaussian, GaussianLogVariance
from fisherscope.families.discrete import Bernoulli, Categorical, Poisson, Probabilities

__all__ = [
    "Bernoulli",
    "Categorical",
    "Family",
    "Gaussian",
    "GaussianLogVariance",
    "Poisson",
    "Probabilities",
]

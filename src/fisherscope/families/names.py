"""The families that can be given by name."""

from typing import Any

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError
from fisherscope.families.base import Family
from fisherscope.families.continuous import Gaussian, GaussianLogVariance
from fisherscope.families.discrete import Bernoulli, Categorical, Poisson, Probabilities

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Categorical(),
        Bernoulli(),
        Probabilities(),
        Gaussian(),
        GaussianLogVariance(),
        Poisson(),
    )
}


def as_family(family: Any) -> Family:
    """Return the family that a name or an instance stands for."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"family= needs an instance, not a class. Pass {family.__name__}().")
    return FAMILIES[one_of("family", family, FAMILIES)]

"""The families that can be given by name."""

from typing import Any, NoReturn

from torch import Tensor

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError, UnsupportedError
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


class Quantum(Family):
    """`"quantum"`: the information in a circuit's state. Circuits give its rows themselves."""

    name = "quantum"

    def root(self, outputs: Tensor) -> NoReturn:
        raise InputError(
            'family="quantum" needs a state, and this model gives outputs. Pass a Qiskit circuit '
            "or QNN, or a PennyLane QNode; for a hybrid network, pass its quantum layer alone."
        )

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> NoReturn:
        self.refuse_outputs()

    def refuse_outputs(self) -> NoReturn:
        raise UnsupportedError(
            'family="quantum" describes the state and no measurement, so it has no predictions and '
            'no likelihood. Leave family= out for the outcomes\' probabilities, or pass "gaussian".'
        )


QUANTUM = Quantum()


def as_family(family: Any) -> Family:
    """Return the family that a name or an instance stands for."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"family= needs an instance, not a class. Pass {family.__name__}().")
    return FAMILIES.get(one_of("family", family, [*FAMILIES, QUANTUM.name]), QUANTUM)

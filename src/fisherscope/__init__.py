"""How much of a model n observations resolve, and how far its prediction is from the best.

Public names are the ones in `__all__`, here and in the modules `families`, `posteriors` and
`qiskit`. Each is imported on first use, so that importing the package loads nothing heavy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# For editors, type checkers and the manual, none of which can follow `__getattr__`.
if TYPE_CHECKING:
    from fisherscope import families as families
    from fisherscope import posteriors as posteriors
    from fisherscope import qiskit as qiskit
    from fisherscope.api.descriptions.complexity import complexity as complexity
    from fisherscope.api.descriptions.complexity import exact_complexity as exact_complexity
    from fisherscope.api.descriptions.complexity import (
        multinomial_complexity as multinomial_complexity,
    )
    from fisherscope.api.descriptions.description_length import (
        description_length as description_length,
    )
    from fisherscope.api.descriptions.evidence import evidence as evidence
    from fisherscope.api.dimensions.dimension import compare as compare
    from fisherscope.api.dimensions.dimension import effective_dimension as effective_dimension
    from fisherscope.api.dimensions.dimension import fisher_spectrum as fisher_spectrum
    from fisherscope.api.dimensions.operator import fisher_operator as fisher_operator
    from fisherscope.api.dimensions.spectrum import load as load
    from fisherscope.api.dimensions.tracker import Tracker as Tracker
    from fisherscope.api.estimates.divergence import delta_coordinates as delta_coordinates
    from fisherscope.api.estimates.divergence import divergence as divergence
    from fisherscope.api.estimates.estimate import delta_estimate as delta_estimate
    from fisherscope.api.estimates.estimate import generalization_error as generalization_error
    from fisherscope.api.identification.identify import identify as identify
    from fisherscope.api.learning.learning_rules import boltzmann_rule as boltzmann_rule
    from fisherscope.api.learning.learning_rules import reinforcement_rule as reinforcement_rule
    from fisherscope.api.learning.loss import DeltaLoss as DeltaLoss
    from fisherscope.api.learning.projection import project as project
    from fisherscope.api.learning.risk import risk as risk
    from fisherscope.api.planning.design import design as design
    from fisherscope.api.posteriors.ensemble import Ensemble as Ensemble
    from fisherscope.api.report import report as report
    from fisherscope.core.errors import FisherscopeError as FisherscopeError
    from fisherscope.domains.ball import Ball as Ball
    from fisherscope.domains.box import Box as Box
    from fisherscope.domains.draws import Draws as Draws
    from fisherscope.models.curves.model import CurveModel as CurveModel
    from fisherscope.models.function import FunctionModel as FunctionModel

__version__ = "0.1.0"

_HOMES = {
    "effective_dimension": "api.dimensions.dimension",
    "fisher_spectrum": "api.dimensions.dimension",
    "fisher_operator": "api.dimensions.operator",
    "compare": "api.dimensions.dimension",
    "load": "api.dimensions.spectrum",
    "Tracker": "api.dimensions.tracker",
    "design": "api.planning.design",
    "FunctionModel": "models.function",
    "CurveModel": "models.curves.model",
    "Box": "domains.box",
    "Ball": "domains.ball",
    "Draws": "domains.draws",
    "identify": "api.identification.identify",
    "complexity": "api.descriptions.complexity",
    "multinomial_complexity": "api.descriptions.complexity",
    "exact_complexity": "api.descriptions.complexity",
    "description_length": "api.descriptions.description_length",
    "evidence": "api.descriptions.evidence",
    "divergence": "api.estimates.divergence",
    "delta_coordinates": "api.estimates.divergence",
    "DeltaLoss": "api.learning.loss",
    "Ensemble": "api.posteriors.ensemble",
    "delta_estimate": "api.estimates.estimate",
    "generalization_error": "api.estimates.estimate",
    "project": "api.learning.projection",
    "risk": "api.learning.risk",
    "boltzmann_rule": "api.learning.learning_rules",
    "reinforcement_rule": "api.learning.learning_rules",
    "report": "api.report",
    "FisherscopeError": "core.errors",
}
_MODULES = ("families", "posteriors", "qiskit")

__all__ = [*_HOMES, "families", "posteriors"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES])

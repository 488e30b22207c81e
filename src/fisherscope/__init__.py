"""How much of a model n observations resolve, and how far its prediction is from the best.

Public names are the ones in `__all__`, including the modules `families`, `posteriors` and
`qiskit`. Each is imported on first use, so that importing the package loads nothing heavy.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "effective_dimension": "api.dimension",
    "fisher_spectrum": "api.dimension",
    "compare": "api.dimension",
    "load": "api.spectrum",
    "Tracker": "api.tracker",
    "FunctionModel": "models.function",
    "Box": "domains.box",
    "Ball": "domains.ball",
    "Draws": "domains.draws",
    "complexity": "api.complexity",
    "multinomial_complexity": "api.complexity",
    "exact_complexity": "api.complexity",
    "description_length": "api.description_length",
    "divergence": "api.divergence",
    "delta_coordinates": "api.divergence",
    "DeltaLoss": "api.loss",
    "Ensemble": "api.ensemble",
    "delta_estimate": "api.estimate",
    "generalization_error": "api.estimate",
    "project": "api.projection",
    "risk": "api.risk",
    "boltzmann_rule": "api.learning_rules",
    "reinforcement_rule": "api.learning_rules",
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

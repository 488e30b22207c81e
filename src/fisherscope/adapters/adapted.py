"""What an adapter returns, and which adapter serves which framework."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from fisherscope.models.batch import Batch
from fisherscope.models.curves.model import CurveModel
from fisherscope.models.readout import Readout

# Keyed by the package that defines the model's class, so that nothing is imported to find out.
_ADAPTERS = {
    "qiskit_machine_learning": "qiskit",
    "qiskit": "qiskit",
    "pennylane": "pennylane",
    "lmfit": "lmfit",
    "sklearn": "sklearn",
    "statsmodels": "statsmodels",
    "transformers": "huggingface",
    "peft": "huggingface",
}
# A circuit is translated for a family: a state needs no measurement, and a mean no eigenbasis.
_CIRCUITS = ("qiskit", "pennylane")
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
}


@dataclass(frozen=True)
class Adapted:
    """A model in fisherscope's own terms.

    Attributes:
        model: A `torch.nn.Module`, a `FunctionModel` or a `RowModel`.
        X: The inputs, as that model takes them.
        family: The name or the `Family` of its outputs, where the framework knows it.
        warnings: What the result should say about the translation.
        readout: How to call a module and read its outputs, if not in the usual way.
        y: The targets that a fit holds for X, one row an input.
        knows_noise: Whether a Gaussian family's sd is known, and need not come from residuals.
        freedom: The degrees of freedom of a noise that the fit estimated, and holds as known.
        derived: Quantities that a fit names, as functions of all its parameters.
        fixed: The values of the parameters that a fit did not vary.
        methods: Methods to replace while a module runs, such as "quantum_layer.forward".
    """

    model: Any
    X: Any
    family: Any = None
    warnings: tuple[str, ...] = ()
    readout: Readout | None = None
    y: Any = None
    knows_noise: bool = False
    freedom: float = math.inf
    derived: Mapping[str, Callable[[np.ndarray], float]] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    methods: Mapping[str, Any] = field(default_factory=dict)
    # Whether its fits have no penalty, so that a flat prior goes without saying.
    unpenalised: ClassVar[bool] = False

    def arranged(self, values: Any, name: str) -> Any:
        """Return the user's "y" or "sd" with one row an input."""
        return values

    def own_name(self, name: str) -> str:
        """Return what the framework calls an entry of θ."""
        return name

    def varied(self, change: Callable[[np.ndarray], np.ndarray], inputs: Batch | None) -> Any:
        """Return X for `Source.on_inputs` with `change` applied to each array, if it can be."""
        if inputs is None or (inputs.args and inputs.kwargs):
            return None

        def changed(tensor: torch.Tensor) -> torch.Tensor:
            values = tensor.double() if tensor.is_floating_point() else tensor
            return torch.from_numpy(change(values.cpu().numpy())).to(tensor)

        other = inputs.map(changed)
        return other.kwargs or (other.args if len(other.args) > 1 else other.args[0])

    def selection(self, params: Any) -> Any:
        """Return the user's `params=` in the terms of the translated model."""
        return params

    def completed(self, X: Any) -> Any:
        """Return new inputs together with whatever else the user's X held."""
        return X

    def take(self, X: Any, places: np.ndarray) -> Any:
        """Return some of the inputs that the user passed as X, in the same form."""
        if isinstance(X, Mapping):
            return {key: self.take(value, places) for key, value in X.items()}
        if isinstance(X, tuple):
            return tuple(self.take(value, places) for value in X)
        if hasattr(X, "iloc"):
            return X.iloc[places]
        if isinstance(X, list):
            return [X[place] for place in places]
        return X[places] if getattr(X, "shape", ()) else X


@dataclass(frozen=True)
class AdaptedCircuit(Adapted):
    """A circuit, whose X can be all its arguments: weights and settings as well as inputs.

    Attributes:
        arguments: The X that the user passed.
        input_keys: The positions in it, or the names, of the inputs.
        tensors: If it is a torch layer, its parameters by the pattern that selects each.
    """

    arguments: Any = None
    input_keys: tuple[int | str, ...] = ()
    tensors: Mapping[str, Any] = field(default_factory=dict)

    def selection(self, params: Any) -> Any:
        if isinstance(params, nn.Module | list | tuple | Iterator):
            parts = params.parameters() if isinstance(params, nn.Module) else params
            return [self.selection(part) for part in parts]
        return next((name for name, one in self.tensors.items() if one is params), params)

    def completed(self, X: Any) -> Any:
        if isinstance(X, tuple | Mapping) or len(self.input_keys) != 1:
            return X
        return self._with_inputs(self.arguments, lambda _: X)

    def take(self, X: Any, places: np.ndarray) -> Any:
        return self._with_inputs(X, lambda inputs: Adapted.take(self, inputs, places))

    def _with_inputs(self, X: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(X, Mapping):
            return {key: change(one) if key in self.input_keys else one for key, one in X.items()}
        if isinstance(X, tuple):
            return tuple(self._with_inputs(dict(enumerate(X)), change).values())
        return change(X)


def adapt(model: Any, X: Any, family: Any = None) -> Adapted:
    """Translate another framework's model with its adapter's `adapt(model, X)`."""
    if isinstance(model, Adapted):
        return model
    # These wrappers change how a module runs, not what it computes, and would hide its class.
    while type(model).__name__ in _WRAPPERS:
        model = getattr(model, _WRAPPERS[type(model).__name__])
    if isinstance(model, CurveModel):
        return import_module("fisherscope.adapters.curves").adapt(model, X)
    if (name := _adapter_name(model)) is None:
        return plain_module(model, X)
    adapter = import_module(f"fisherscope.adapters.{name}")
    return adapter.adapt(model, X, family) if name in _CIRCUITS else adapter.adapt(model, X)


def _adapter_name(model: Any) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), None)


def overrides(model: Any, library: str, *methods: str) -> bool:
    """Whether a subclass, or an assignment, has replaced any of a library's methods."""
    found = (getattr(model, name) for name in methods if hasattr(model, name))
    return any(str(getattr(one, "__module__", "")).partition(".")[0] != library for one in found)


def plain_module(model: Any, X: Any) -> Adapted:
    """Return a model as it is, but with any quantum layers simulated by fisherscope."""
    methods: dict[str, Any] = {}
    warnings: list[str] = []
    for name, part in model.named_modules() if isinstance(model, nn.Module) else ():
        if (adapter := _adapter_name(part)) in _CIRCUITS:
            own, notes = import_module(f"fisherscope.adapters.{adapter}").quantum_layer(name, part)
            methods |= {f"{name}.{method}": function for method, function in own.items()}
            warnings += notes
    return Adapted(model, X, warnings=tuple(warnings), methods=methods)

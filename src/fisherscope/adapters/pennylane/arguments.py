"""Which arguments of a QNode are inputs and which are weights, and their shapes."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from fisherscope.adapters.pennylane.tracing import probed_shapes
from fisherscope.circuits.inputs import input_rows, real_tensor
from fisherscope.core.errors import InputError
from fisherscope.models.parameters import ScalarNames

Shapes = dict[str, tuple[int, ...]]
# Circuits, and the function that makes the QNode's output from their results.
TapeBatch = tuple[Sequence[Any], Callable[[Any], Any]]
_INPUT_NAME = re.compile(r"(x|inputs?|data|features?|samples?)(_\w+|\d*)", re.IGNORECASE)
_WEIGHT_NAME = re.compile(r"(\w+_)?(w|weights?|params?|parameters|thetas?|phis?)(_\w+|\d*)", re.I)
_ANGLE_NAME = re.compile(r"(angle|alpha|beta|gamma)s?(_\w+|\d*)", re.IGNORECASE)
_GIVE_WEIGHTS = (
    "Pass the QNode's arguments in place of X, as in (X, weights), with weights of the right "
    "shape that have requires_grad=True; or pass a qml.qnn.TorchLayer."
)


@dataclass(frozen=True)
class Call:
    """How to call a QNode with one flat vector of weights and one flat input."""

    qnode: Any
    inputs: Shapes
    weights: Shapes
    constants: dict[str, Any]

    @property
    def d(self) -> int:
        return sum(map(math.prod, self.weights.values()))

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.inputs.values()))

    @property
    def names(self) -> ScalarNames:
        return ScalarNames(self.weights)

    def arguments(self, theta: Any, x: Any) -> dict[str, Any]:
        return {**self.constants, **_split(x, self.inputs), **_split(theta, self.weights)}

    def batch(self, theta: Any, x: Any) -> TapeBatch:
        """Return the circuits after any transforms of the QNode or its device, not yet run."""
        bound = inspect.signature(self.qnode.func).bind(**self.arguments(theta, x))
        # A transform of a device, such as added noise, acts on the device's own decomposition.
        level = "device" if hasattr(self.qnode.device, "original_device") else "user"
        return qml.workflow.construct_batch(self.qnode, level=level)(*bound.args, **bound.kwargs)

    def tape(self, theta: Any, x: Any) -> Any:
        """Return the first circuit, once it is known to stand for the whole batch."""
        return self.batch(theta, x)[0][0]


def _split(vector: Any, shapes: Shapes) -> dict[str, Any]:
    parts, start = {}, 0
    for name, shape in shapes.items():
        size = math.prod(shape)
        parts[name] = vector[start : start + size].reshape(shape) if shape else vector[start]
        start += size
    return parts


def working_call(call: Call, theta: Tensor, x: Tensor | None) -> tuple[Call, TapeBatch]:
    """Return the call and its circuits, with a batch of one row if the QNode reads x[:, i]."""
    try:
        return call, batch_at(call, theta, x)
    except InputError:
        if call.inputs and all(call.inputs.values()):
            batched = replace(call, inputs={n: (1, *shape) for n, shape in call.inputs.items()})
            with suppress(InputError):
                return batched, batch_at(batched, theta, x)
        raise


def batch_at(call: Call, theta: Tensor, x: Tensor | None) -> TapeBatch:
    """Return the circuits at given values, whether their arithmetic is NumPy's or torch's."""
    x = theta.new_zeros(0) if x is None else x
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return call.batch(theta.numpy().copy(), x.numpy().copy())
        return call.batch(theta.clone(), x.clone())
    except Exception as error:
        shapes = ", ".join(f"{n} of shape {s}" for n, s in {**call.inputs, **call.weights}.items())
        raise InputError(
            f"The QNode does not give one circuit for {shapes} ({type(error).__name__}: {error}). "
            "Check the width of X and the shape of the weights."
        ) from error


def read_call(model: Any, X: Any) -> tuple[Call, Tensor | None, Tensor | None]:
    """Return how to call `model`, its inputs (inputs, width), and its weights if it has any."""
    if isinstance(model, qml.QNode):
        qnode = model
        rows, weights, constants = _qnode_arguments(qnode, X)
    elif isinstance(model, qml.qnn.TorchLayer):
        qnode = model.qnode
        rows = {} if X is None else {model.input_arg: input_rows(X)}
        # The layer takes every axis but the last as a batch.
        rows = {name: one.flatten(0, -2) if one.ndim > 2 else one for name, one in rows.items()}
        named = {name: real_tensor(name, value) for name, value in model.qnode_weights.items()}
        weights = {name: named[name] for name in named if model.qnode_weights[name].requires_grad}
        constants = {name: named[name] for name in named if name not in weights}
        constants |= {} if rows else {model.input_arg: torch.zeros(0, dtype=torch.float64)}
    else:
        raise InputError(
            f"{type(model).__name__} is not a model. Pass a QNode or a qml.qnn.TorchLayer."
        )
    if len({len(values) for values in rows.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in rows.items())
        raise InputError(f"The inputs differ in their number of rows: {sizes}. {_GIVE_WEIGHTS}")

    shapes = {name: tuple(value.shape) for name, value in weights.items() if value is not None}
    theta = None
    if len(shapes) < len(weights):
        first = {name: values[0] for name, values in rows.items()}
        shapes = _probed(qnode, weights, {**constants, **first})
    elif weights:
        theta = torch.cat([value.ravel() for value in weights.values()])
    call = Call(qnode, {name: tuple(v.shape[1:]) for name, v in rows.items()}, shapes, constants)
    if not call.d:
        raise InputError(f"The QNode has no argument left for trainable weights. {_GIVE_WEIGHTS}")
    flat = [values.reshape(len(values), math.prod(values.shape[1:])) for values in rows.values()]
    return call, torch.cat(flat, dim=1) if flat else None, theta


def _qnode_arguments(qnode: Any, X: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the inputs, the weights (None for those not given) and the other arguments."""
    signature = inspect.signature(qnode.func)
    named = {
        name: one.default
        for name, one in signature.parameters.items()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    }
    given = _given(X, named)
    values = named | given
    missing = {name for name, value in values.items() if value is inspect.Parameter.empty}
    marked = {name for name, value in values.items() if getattr(value, "requires_grad", False)}
    # A count, such as n_params=4, has a weight's name too.
    real = [name for name, value in values.items() if not isinstance(value, int | str | None)]
    by_name = set(filter(_WEIGHT_NAME.fullmatch, real))
    trainable = missing | marked | by_name
    # PennyLane's arrays require a gradient by default, so the mark alone does not make weights.
    data = {name for name in given if _INPUT_NAME.fullmatch(name) and name not in by_name}
    if trainable - data:
        trainable -= data
    if not (by_argument := isinstance(X, tuple | Mapping)):
        trainable -= set(given)
    # A default value is a setting, unless the QNode has no other weights.
    trainable = trainable & (missing | set(given)) or trainable
    if by_argument and not trainable:
        trainable = _only_reading({name: given[name] for name in real if name in given}, data)
    # Beside weights that require a gradient, those that say they do not are frozen.
    frozen = {name for name in trainable if not getattr(values[name], "requires_grad", True)}
    frozen = frozen if trainable & marked else set()

    rows, weights = {}, {}
    constants: dict[str, Any] = {}
    for name, value in values.items():
        if name in frozen:
            constants[name] = real_tensor(name, value)
        elif name in trainable:
            weights[name] = None if name in missing else real_tensor(name, value)
        elif name in given and by_argument and isinstance(value, str | int | float | None):
            constants[name] = value
        elif name in given:
            rows[name] = input_rows(value)
    return rows, weights, constants


def _only_reading(given: dict[str, Any], data: set[str]) -> set[str]:
    """Return the weights among arguments that nothing marks as such, unless that is a guess."""
    if len(given) == 1 and real_tensor(*next(iter(given.items()))).ndim < 2:
        return set(given)
    others = given.keys() - data
    if all(map(_ANGLE_NAME.fullmatch, others)):
        return others
    arrays = {name for name in others if not isinstance(given[name], float)}
    return arrays if len(arrays) == 1 else set()


def _given(X: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """Return X by argument name."""
    listed = f"({', '.join(defaults)})"
    if X is None:
        return {}
    if isinstance(X, Mapping):
        given = {name: value for name, value in X.items() if name != "labels" or name in defaults}
        if unknown := [name for name in given if name not in defaults]:
            raise InputError(f"The QNode has no argument {unknown[0]!r}. Use the names {listed}.")
        return given
    if isinstance(X, tuple):
        if len(X) > len(defaults):
            raise InputError(
                f"X holds {len(X)} arguments, and the QNode takes {listed}. Pass those."
            )
        return dict(zip(defaults, X, strict=False))
    others = [name for name in defaults if not _WEIGHT_NAME.fullmatch(name)]
    required = [name for name in others if defaults[name] is inspect.Parameter.empty]
    for names in ([name for name in others if _INPUT_NAME.fullmatch(name)], required):
        if len(names) == 1:
            return {names[0]: X}
    raise InputError(
        f"It is not clear which of the QNode's arguments {listed} takes X. Name that one x or "
        f"inputs; pass X=None if there is none. Or: {_GIVE_WEIGHTS}"
    )


def _probed(qnode: Any, weights: dict[str, Any], others: dict[str, Any]) -> Shapes:
    """Return the weights' shapes, finding those that are None by trial calls."""
    missing = [name for name, value in weights.items() if value is None]
    arguments = {**others, **{name: v for name, v in weights.items() if v is not None}}
    try:
        found = probed_shapes(partial(qml.tape.make_qscript(qnode.func), **arguments), missing)
    except Exception as error:
        widths = [f"{n} of shape {tuple(v.shape)}" for n, v in others.items() if torch.is_tensor(v)]
        raise InputError(
            f"The shape of {', '.join(missing)} cannot be told from a trial call of the QNode"
            f"{''.join(f' with {text}' for text in widths)} ({type(error).__name__}: {error}). "
            f"Check the width of X. {_GIVE_WEIGHTS}"
        ) from error
    return {
        name: found[name] if value is None else tuple(value.shape)
        for name, value in weights.items()
    }

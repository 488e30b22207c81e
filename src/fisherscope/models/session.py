"""A module as a function of explicit parameters."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.execution.devices import users_default_device
from fisherscope.models.batch import Batch
from fisherscope.models.isolation import borrowed, exact_kernels, unborrowed
from fisherscope.models.parameters import select_parameters
from fisherscope.models.rewriting import Reattachment, Redirection, Widening

# A forward pass may write to its weights, so they are copied unless that would cost this much.
_COPY_BYTES = 2**27
LEAVES_TORCH = (
    "A value that passes through float(), item(), math or NumPy loses its derivative: write that "
    "step in torch, or pass the whole function to fs.CurveModel, which needs no derivatives."
)


class TorchModel:
    """A user's module, and the parameters of it that count.

    Attributes:
        names, shapes: Of the selected parameters.
        dtype: The precision of the derivatives. Half precisions are widened to float32.
        aliased: Whether the module also reaches parameters by references of its own.
        widened: Whether it must be kept from computing in less than `dtype`.
        reattached: Whether it must be kept from changing its own backward pass.
        derivative_error: The measured relative error of its derivatives.
        typical: Where its derivatives are checked, if not at its current parameters.
        floats_only: Whether integer inputs are to be read as real numbers.
        methods: What replaces methods such as "layer.forward" in a session. Each takes the layer.
        held: Copies to use in place of the module's tensors, by module number and name.
    """

    def __init__(self, module: nn.Module, *, params: Any = None, device: Any = None) -> None:
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise UnsupportedError(
                "The model contains TorchScript, whose parameters cannot be replaced. Pass the "
                "module as it was before torch.jit."
            )
        self.module = module
        self.names = select_parameters(module, params)
        parameters = self.parameters()
        self.shapes = [parameter.shape for parameter in parameters]
        self.d = sum(shape.numel() for shape in self.shapes)
        doubles = all(parameter.dtype == torch.float64 for parameter in parameters)
        self.dtype = torch.float64 if doubles else torch.float32
        self.bytes = sum(parameter.nbytes for parameter in module.parameters())
        self.device = usable_device(parameters[0].device if device is None else device)
        self.aliased = self.widened = self.reattached = self.floats_only = False
        self.derivative_error = 0.0
        self.typical: Tensor | None = None
        self._default_dtype = torch.get_default_dtype()
        self.methods: Mapping[str, Callable[..., Any]] = {}
        self.held: dict[tuple[int, str], Tensor] = {}

    def hold_weights(self, *, wide: bool = False) -> None:
        """Run on copies of every parameter and buffer from now on; if `wide`, in float64."""
        if wide:
            self.dtype, self.widened = torch.float64, True
        with unborrowed():
            tensors = {
                (number, name): tensor
                for number, part in enumerate(self.module.modules())
                for name, tensor in (*part._parameters.items(), *part._buffers.items())
                if tensor is not None
            }
        copies = {
            key: t.detach().to(self.dtype if wide and t.is_floating_point() else t.dtype, copy=True)
            for key, t in {id(tensor): tensor for tensor in tensors.values()}.items()
        }
        self.held = {place: copies[id(tensor)] for place, tensor in tensors.items()}

    def parameters(self) -> list[Tensor]:
        with unborrowed():
            named = dict(self.module.named_parameters())
        return [named[name] for name in self.names]

    def current(self) -> Tensor:
        return torch.cat([p.detach().flatten().cpu().double() for p in self.parameters()])

    @contextmanager
    def session(
        self,
        theta: Tensor | None = None,
        active: Collection[int] | None = None,
        *,
        writable: bool = False,
    ) -> Iterator["Session"]:
        """Run at `theta`, tracking the gradients of the `active` parameters, or of all selected.

        Their stand-ins share no memory with the user's if they are to be `writable`.
        """
        with exact_kernels(self.module, self.device, self._default_dtype):
            parameters = self.parameters()
            with borrowed(self.module):
                yield Session(self, parameters, theta, active, writable)


class Session:
    """A module whose tensors are stand-ins for the user's, for as long as the session lasts.

    Attributes:
        leaves: The stand-ins of the active parameters, by their index among the selected ones.
    """

    def __init__(
        self,
        model: TorchModel,
        selected: list[Tensor],
        theta: Tensor | None,
        active: Collection[int] | None,
        writable: bool,
    ) -> None:
        self.model = model
        self._selected = selected
        for path, method in model.methods.items():
            holder, _, name = path.rpartition(".")
            layer = model.module.get_submodule(holder)
            vars(layer)[name] = partial(method, layer)
        parts = list(model.module.modules())
        small = model.bytes <= _COPY_BYTES and not model.held
        own = set(map(id, selected)) if writable else ()
        self._slots: dict[int, list[tuple[dict[str, Any], str]]] = {}
        self._standins: dict[int, Tensor] = {}
        for number, part in enumerate(parts):
            renormalises = getattr(part, "max_norm", None) is not None
            for table, copy in ((part._parameters, small or renormalises), (part._buffers, True)):
                for name, tensor in table.items():
                    if tensor is not None:
                        self._slots.setdefault(id(tensor), []).append((table, name))
                        value = model.held.get((number, name), tensor)
                        self._standins[id(tensor)] = self._standin(value, copy or id(tensor) in own)
        if theta is not None:
            for index, value in self.unflattened(theta.detach()).items():
                self._standins[id(selected[index])] = value.clone()
        self.leaves = {
            index: self._standins[id(selected[index])].requires_grad_()
            for index in (range(len(selected)) if active is None else active)
        }
        for key, standin in list(self._standins.items()):
            self._install(key, standin)

    def arguments(self, batch: Batch) -> Batch:
        """Return copies of the inputs, on the model's device and in its precision."""

        def copied(tensor: Tensor) -> Tensor:
            real = tensor.is_floating_point() or self.model.floats_only
            return tensor.to(self.model.device, self.model.dtype if real else None, copy=True)

        return batch.map(copied)

    def call(self, arguments: Batch) -> Any:
        model = self.model
        with ExitStack() as modes:
            # The last one entered sees each operation first.
            if model.widened:
                modes.enter_context(Widening(model.dtype, model.device))
            if model.reattached:
                modes.enter_context(Reattachment())
            if model.aliased:
                modes.enter_context(Redirection(self._standins))
            modes.enter_context(users_default_device())
            return model.module(*arguments.args, **arguments.kwargs)

    @contextmanager
    def replacing(self, values: Mapping[int, Tensor]) -> Iterator[None]:
        """Use other tensors for some of the selected parameters."""
        keys = {index: id(self._selected[index]) for index in values}
        found = {key: self._standins[key] for key in keys.values()}
        try:
            for index, value in values.items():
                self._install(keys[index], value)
            yield
        finally:
            for key, value in found.items():
                self._install(key, value)

    def unflattened(self, thetas: Tensor) -> dict[int, Tensor]:
        """Split shape (..., d) into the selected parameters, each in its precision and place."""
        likes = [self._standins[id(parameter)] for parameter in self._selected]
        pieces = thetas.split([like.numel() for like in likes], dim=-1)
        return {
            i: pieces[i].reshape(thetas.shape[:-1] + like.shape).to(like.device, like.dtype)
            for i, like in enumerate(likes)
        }

    def _standin(self, tensor: Tensor, copy: bool) -> Tensor:
        least = self.model.dtype if self.model.widened else torch.float32
        narrow = tensor.is_floating_point() and tensor.element_size() < least.itemsize
        dtype = least if narrow else tensor.dtype
        return tensor.detach().to(self.model.device, dtype, copy=copy or tensor.is_inference())

    def _install(self, key: int, value: Tensor) -> None:
        self._standins[key] = value
        for table, name in self._slots[key]:
            table[name] = value


def usable_device(device: Any) -> torch.device:
    """Return `device` if it exists and has float64, which every sum needs."""
    try:
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f'The device {device!r} is not usable ({cause}). Pass device="cpu".'
        ) from error


def running(call: Callable[[], Any]) -> Any:
    """Return `call()`, with a failure inside the user's model reported as bad input."""
    try:
        return call()
    except (FisherscopeError, MemoryError):
        raise
    except Exception as error:
        raise model_failure(error) from error


def model_failure(error: Exception) -> InputError:
    # torch's own advice, to detach first, would cut the derivative.
    if "detach()" in str(error):
        return InputError(f"The model hands a tensor to code outside torch. {LEAVES_TORCH}")
    return InputError(
        f"The model failed on these inputs, with {type(error).__name__}: {error}. Check that X has "
        "one input a row, in the shape and type that the model takes, and that it runs at these "
        "parameters."
    )

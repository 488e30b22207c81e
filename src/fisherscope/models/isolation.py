"""Running a user's module in eval mode, and leaving it and the process as they were found."""

import sys
import threading
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrize

from fisherscope.execution.random_state import random_state_kept

# Threads share modules, random state and torch's flags. Whoever changes or reads them holds this.
_LOCK = threading.RLock()
_CONTAINERS = (dict, list, set, OrderedDict, defaultdict, deque)
REENTRANT_WARNING = "None of the inputs have requires_grad=True"


@contextmanager
def unborrowed() -> Iterator[None]:
    """Wait until no other thread has stand-ins in a module, so that it can be read or copied."""
    with _LOCK:
        yield


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Put `module` in eval mode, with parameter and buffer tables that may be overwritten."""
    with _LOCK:
        saved = [(part, dict(vars(part))) for part in module.modules()]
        try:
            for part, state in saved:
                # The flag alone: overrides of train() may merge adapters into the weights.
                vars(part)["training"] = False
                # The tables of tensors and hooks, and any cache that a forward pass adds to.
                for name, value in state.items():
                    if type(value) in _CONTAINERS or name in ("_parameters", "_buffers"):
                        vars(part)[name] = value.copy()
            yield
        finally:
            for part, state in saved:
                vars(part).update(state)
                for name in vars(part).keys() - state.keys():
                    del vars(part)[name]


@contextmanager
def exact_kernels(
    module: nn.Module, device: torch.device, default_dtype: torch.dtype
) -> Iterator[None]:
    """Choose kernels that keep full precision and have every derivative, and fork the RNG."""
    backends: Any = torch.backends
    with _LOCK, ExitStack() as stack:
        override = partial(_override, stack)
        # A worker of a cluster has its own default.
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(default_dtype)
        # Inside parametrize.cached(), weights made from other parameters would be used again.
        override(parametrize, "_cache_enabled", 0)
        stack.callback(setattr, parametrize, "_cache", parametrize._cache)
        parametrize._cache = {}
        stack.enter_context(random_state_kept())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        # Validation branches on values, which vmap cannot do. Families check them instead.
        override(torch.distributions.Distribution, "_validate_args", False)
        recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
        if device.type == "cuda":
            _full_precision(stack, backends.cuda.matmul)
            # Once cuDNN's own precision is set, cudnn.flags() raises, and it cannot be unset.
            if recurrent or backends.cudnn.conv.fp32_precision == "tf32":
                override(backends.cudnn, "enabled", False)
        elif recurrent:
            override(backends.mkldnn, "enabled", False)
        _full_precision(stack, backends.mkldnn.matmul)
        _full_precision(stack, backends.mkldnn.conv)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", message="There is a performance drop")
        # It advises detaching, which cuts the derivative. Differences show whether that matters.
        warnings.filterwarnings("ignore", message="Converting a tensor with requires_grad=True")
        warnings.filterwarnings("error", message=REENTRANT_WARNING)
        yield


def _override(stack: ExitStack, holder: Any, name: str, value: Any) -> None:
    found = getattr(holder, name)
    if found != value:
        stack.callback(setattr, holder, name, found)
        setattr(holder, name, value)


def _full_precision(stack: ExitStack, kernel: Any) -> None:
    if kernel.fp32_precision not in ("tf32", "bf16"):
        return
    # Reading the flag gives what it inherits, which must not be pinned on it afterwards.
    with ExitStack() as parents:
        for parent in (torch.backends, torch.backends.cudnn, torch.backends.mkldnn):
            _override(parents, parent, "fp32_precision", "none")
        own = kernel.fp32_precision
    stack.callback(setattr, kernel, "fp32_precision", own)
    kernel.fp32_precision = "ieee"

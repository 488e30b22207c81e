"""Running a user's module in eval mode, and leaving it and the process as they were found."""

import sys
import threading
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fisherscope.execution.random_state import random_state_kept

# Modules and torch's flags are shared between threads.
_LOCK = threading.RLock()
_CONTAINERS = (dict, list, set, OrderedDict, defaultdict, deque)
REENTRANT_WARNING = "None of the inputs have requires_grad=True"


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
                vars(part).clear()
                vars(part).update(state)


@contextmanager
def exact_kernels(device: torch.device, *, recurrent: bool) -> Iterator[None]:
    """Choose kernels that keep full precision and have every derivative, and fork the RNG."""
    backends: Any = torch.backends
    with _LOCK, ExitStack() as stack:

        def override(holder: Any, name: str, value: Any) -> None:
            found = getattr(holder, name)
            if found != value:
                stack.callback(setattr, holder, name, found)
                setattr(holder, name, value)

        on_gpu = device.type == "cuda"
        stack.enter_context(random_state_kept())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        # Validation branches on values, which vmap cannot do. Families check them instead.
        override(torch.distributions.Distribution, "_validate_args", False)
        kernels = (backends.cuda.matmul, backends.cudnn.conv) if on_gpu else ()
        for kernel in (*kernels, backends.mkldnn.matmul, backends.mkldnn.conv):
            if kernel.fp32_precision in ("tf32", "bf16"):
                override(kernel, "fp32_precision", "ieee")
        if recurrent:
            override(backends.cudnn if on_gpu else backends.mkldnn, "enabled", False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", message="There is a performance drop")
        warnings.filterwarnings("error", message=REENTRANT_WARNING)
        yield

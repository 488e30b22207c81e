"""A second device for machines with no GPU. It holds real values, and refuses what CUDA refuses.

Importing it registers a backend for good, so only a process of its own does: see `test_devices`.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "second"
_setup_privateuseone_for_python_backend(NAME)
getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
torch._C._set_only_lift_cpu_tensors(True)
torch.autograd.set_multithreading_enabled(False)

aten = torch.ops.aten
_TRANSFERS = (aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Kept as well as raised, since the library tries another route when one fails.
REFUSED = []


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        remote = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=f"{NAME}:0", **layout
        )
        remote.local = values
        return remote

    def tolist(self):
        return self.local.tolist()

    def __repr__(self):
        return f"Remote({self.local})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _carry_out(operation, args, kwargs or {})


class Factories(TorchDispatchMode):
    """Catches the operations that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _carry_out(operation, args, kwargs or {})


def _mixes_devices(operation, args, tensors):
    kind = operation.overloadpacket
    if kind in _TRANSFERS:
        return False
    if kind in _INDEXING:  # Indices may stay on the CPU.
        return not all(isinstance(t, Remote) for t in (args[0], *args[2:3]) if t.ndim)
    if operation._schema.is_mutable and type(args[0]) is torch.Tensor:
        return True
    # A number on the CPU may join in, though not to be stacked.
    return any(
        type(t) is not Remote and (t.ndim or kind in (aten.stack, aten.cat)) for t in tensors
    )


def _carry_out(operation, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    reads = any(isinstance(t, Remote) for t in tensors)
    target = kwargs.get("device")
    writes = reads if target is None else torch.device(target).type == NAME
    if (reads and _mixes_devices(operation, args, tensors)) or (writes and kwargs.get("generator")):
        REFUSED.append(RuntimeError(f"{operation} mixes devices"))
        raise REFUSED[-1]
    if not (reads or writes):
        return operation(*args, **kwargs)
    local, named = tree_map_only(Remote, lambda t: t.local, (args, kwargs))
    result = operation(*local, **named | ({} if target is None else {"device": "cpu"}))
    if not writes or (operation.overloadpacket is aten.copy_ and type(args[0]) is not Remote):
        return result
    result = tree_map_only(torch.Tensor, Remote, result)
    return return_and_correct_aliasing(operation, args, kwargs, result) if reads else result

"""The engine for a model, its inputs and its family."""

from typing import Any

from torch import nn

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families.names import as_family
from fisherscope.fisher.engine import MAX_RANK, Engine
from fisherscope.fisher.sources.base import Source
from fisherscope.fisher.sources.module import ModuleSource
from fisherscope.fisher.sources.rows import RowSource
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.rows import RowModel
from fisherscope.models.session import TorchModel, usable_device


def build_engine(
    model: Any,
    X: Any = None,
    *,
    family: Any = None,
    params: Any = None,
    device: Any = None,
    max_rank: int = MAX_RANK,
    seed: int = 0,
    readout: Readout | None = None,
) -> Engine:
    """Check the arguments, try the model on a few inputs, and return its engine."""
    max_rank, seed = whole_number("max_rank", max_rank), whole_number("seed", seed, least=0)
    source: Source
    if isinstance(model, RowModel):
        if params is not None:
            raise UnsupportedError(
                "params= applies to torch modules. Bind the circuit's other weights to numbers."
            )
        if device is not None:
            model.device = usable_device(device)
        source = RowSource(model, X, family if isinstance(family, str) else "probabilities")
    elif isinstance(model, nn.Module):
        family = None if family is None else as_family(family)
        bound = TorchModel(model, params=params, device=device)
        source = ModuleSource(
            bound, Inputs(X), readout or Readout(), family, max_rank=max_rank, seed=seed
        )
    else:
        raise InputError(
            f"A {type(model).__name__} is not a model that fisherscope knows. Pass a "
            "torch.nn.Module, fs.FunctionModel(f, theta) for a function, a fitted scikit-learn or "
            "statsmodels model, a Qiskit QNN or a PennyLane QNode."
        )
    return Engine(source, max_rank=max_rank, seed=seed)

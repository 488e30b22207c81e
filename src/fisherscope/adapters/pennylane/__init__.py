"""PennyLane's QNodes and `TorchLayer`s."""

from fisherscope.core.extras import import_extra

import_extra("pennylane", extra="pennylane")

from fisherscope.adapters.pennylane.nodes import adapt  # noqa: E402
from fisherscope.adapters.pennylane.torch_layer import quantum_layer  # noqa: E402

__all__ = ["adapt", "quantum_layer"]

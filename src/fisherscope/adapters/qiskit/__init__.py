"""Qiskit Machine Learning's `SamplerQNN` and `EstimatorQNN`."""

from fisherscope.core.extras import import_extra

import_extra("qiskit_machine_learning", extra="qiskit")

from fisherscope.adapters.qiskit.connector import quantum_layer  # noqa: E402
from fisherscope.adapters.qiskit.networks import adapt  # noqa: E402

__all__ = ["adapt", "quantum_layer"]

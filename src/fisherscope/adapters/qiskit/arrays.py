"""Samples, probabilities and their gradients, laid out as Qiskit's own classes lay them out."""

import math
import numbers
from typing import Any

import numpy as np
import torch
from qiskit_machine_learning import QiskitMachineLearningError
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork
from qiskit_machine_learning.utils import algorithm_globals

from fisherscope.adapters.qiskit.networks import TranslatedNetwork, is_plain, translate
from fisherscope.circuits.inputs import real_tensor
from fisherscope.circuits.readout import probability_gradients
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track

_LOST_LIMIT = (
    "An outcome has probability 0 at some of these samples, but not nearby. Its gradient is 0 too, "
    "so get_fisher_information leaves its information out; get_effective_dimension includes it."
)


class SampleError(InputError, QiskitMachineLearningError):
    """Samples of the wrong shape. A program that catches Qiskit's error catches this one."""

    def __str__(self) -> str:
        return str(self.args[0])


def sample_array(name: str, samples: Any, width: int, distribution: str) -> np.ndarray:
    """Return `samples` as (samples, width), or draw that many from Qiskit's own generator."""
    if isinstance(samples, numbers.Integral):
        count = whole_number(name, samples)
        require_memory(8 * count * width, job=f"{name}={count}", remedy="Draw fewer.")
        return getattr(algorithm_globals.random, distribution)(0, 1, size=(count, width))
    array = real_array(name, samples)
    if array.ndim != 2 or array.shape[1] != width or not len(array):
        raise SampleError(
            f"{name} has shape {array.shape}. Pass an array (samples, {width}), or a whole number."
        )
    return array


def real_array(name: str, values: Any) -> np.ndarray:
    try:
        return real_tensor(name, values).numpy()
    except InputError as error:
        raise SampleError(str(error)) from error


def require_network(qnn: Any) -> None:
    if not isinstance(qnn, NeuralNetwork):
        raise InputError(
            f"qnn is a {type(qnn).__name__}. Pass a SamplerQNN, an EstimatorQNN or another "
            "NeuralNetwork of Qiskit Machine Learning."
        )


def monte_carlo(
    qnn: Any, weights: np.ndarray, inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Return gradients (pairs, columns, d), probabilities (pairs, columns) and any warnings."""
    pairs, d = len(weights) * len(inputs), qnn.num_weights
    if not is_plain(qnn):
        outputs = np.array([qnn.forward(inputs, theta) for theta in weights], float)
        gradients = np.array([qnn.backward(inputs, theta)[1] for theta in weights], float)
        gradients, outputs = gradients.reshape(pairs, -1, d), outputs.reshape(pairs, -1)
        if isinstance(qnn, EstimatorQNN):
            # Each output is taken as the mean of outcomes of +1 and -1.
            gradients = np.concatenate([gradients, -gradients], axis=1) / 2
            outputs = np.concatenate([1 + outputs, 1 - outputs], axis=1) / 2
        return gradients, outputs, ()

    network = translate(qnn, inputs)
    model = network.model
    width, places = _columns(qnn, network)
    require_memory(
        8 * (pairs + 4 * len(inputs)) * width * (d + 1),
        job=f"The gradients of {width:,} outcomes at {pairs:,} pairs of samples",
        remedy="Call get_effective_dimension, which does not store them.",
    )
    outputs = np.zeros((len(weights), len(inputs), width))
    gradients = np.zeros((*outputs.shape, d))
    for draw, theta in track(enumerate(torch.tensor(weights)), "Weight samples", len(weights)):
        tables = model.probabilities(theta[None], network.inputs)
        rows = model.rows(theta[None], network.inputs).split([len(p) - 1 for p in places], dim=2)
        for columns, table, part in zip(places, tables, rows, strict=True):
            outputs[draw][:, columns] = table[0].numpy()
            gradients[draw][:, columns] = probability_gradients(table.sqrt(), part)[0].numpy()
    notes = (*network.warnings, *([_LOST_LIMIT] if model.warnings else []))
    return gradients.reshape(pairs, width, d), outputs.reshape(pairs, width), notes


def _columns(qnn: Any, network: TranslatedNetwork) -> tuple[int, list[np.ndarray]]:
    """Return the number of columns, and the column of each outcome of each experiment."""
    if network.columns is not None:
        return math.prod(qnn.output_shape), [network.columns]
    counts = np.array([one.outcomes for one in network.model.circuit.measurements])
    # Qiskit gives every observable two columns, even the identity.
    present = np.arange(max(2, counts.max()))[:, None] < np.maximum(counts, 2)
    numbers = np.cumsum(present).reshape(present.shape) - 1
    return int(present.sum()), [numbers[:count, index] for index, count in enumerate(counts)]

"""Drop-in replacements for Qiskit Machine Learning's effective dimension.

They take the same arguments and have the same methods. `fs.effective_dimension` with
`scale="abbas"` gives the same number, with its spectrum, warnings and other domains.
"""

import math
import numbers
import warnings
from typing import Any

import numpy as np
from scipy.special import logsumexp

from fisherscope.adapters.qiskit import arrays
from fisherscope.adapters.qiskit.networks import is_plain, translate
from fisherscope.api.dimensions.dimension import effective_dimension
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.dimension.formula import Scale, log_cube_counts, sample_sizes
from fisherscope.domains.draws import Draws
from fisherscope.execution.memory import require_memory

__all__ = ["EffectiveDimension", "LocalEffectiveDimension"]

_STEPS = (
    *("run_monte_carlo", "get_fisher_information", "get_normalized_fisher"),
    "_get_effective_dimension",
)
_LOWER_BOUND = (
    "The network is too large for an exact spectrum, so this is a lower bound. "
    'fs.effective_dimension with scale="abbas" gives the upper one too.'
)


class EffectiveDimension:
    """The effective dimension of Abbas et al. (2021), over samples of the weights.

        d_eff = 2 log(mean over the samples of sqrt det(I + κF̂)) / log κ,  κ = n/(2π ln n)

    Args:
        qnn: A `SamplerQNN` or `EstimatorQNN`, which is simulated exactly. Any other
            `NeuralNetwork` that outputs probabilities runs through its `forward` and `backward`.
        weight_samples: Shape (M, num_weights), or how many to draw uniformly from [0, 1).
        input_samples: Shape (N, num_inputs), or how many to draw from a standard normal.
            Both are drawn from Qiskit's `algorithm_globals.random`.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes, zz_feature_map
        >>> from qiskit_machine_learning.neural_networks import SamplerQNN
        >>> from fisherscope.qiskit import EffectiveDimension
        >>> encoding, ansatz = zz_feature_map(2), real_amplitudes(2)
        >>> qnn = SamplerQNN(
        ...     circuit=encoding.compose(ansatz),
        ...     input_params=encoding.parameters,
        ...     weight_params=ansatz.parameters,
        ... )
        >>> EffectiveDimension(qnn, 10, 20).get_effective_dimension([5000, 10**6]).shape
        (2,)
    """

    def __init__(
        self, qnn: Any, weight_samples: np.ndarray | int = 1, input_samples: np.ndarray | int = 1
    ) -> None:
        arrays.require_network(qnn)
        self._model = qnn
        self.weight_samples = weight_samples
        self.input_samples = input_samples

    @property
    def weight_samples(self) -> Any:
        """The weights, shape (M, num_weights). Set an array, or a number of them to draw."""
        return self._weight_samples

    @weight_samples.setter
    def weight_samples(self, samples: Any) -> None:
        self._weight_samples = self._weights(samples)
        self._num_weight_samples = len(self._weight_samples)

    def _weights(self, samples: Any) -> np.ndarray:
        return arrays.sample_array("weight_samples", samples, self._model.num_weights, "uniform")

    @property
    def input_samples(self) -> Any:
        """The inputs, shape (N, num_inputs). Set an array, or a number of them to draw."""
        return self._input_samples

    @input_samples.setter
    def input_samples(self, samples: Any) -> None:
        width = self._model.num_inputs
        self._input_samples = arrays.sample_array("input_samples", samples, width, "normal")
        self._num_input_samples = len(self._input_samples)

    def run_monte_carlo(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes' gradients (M·N, outcomes, num_weights) and probabilities.

        An `EstimatorQNN` has a column for each eigenvalue of each observable: first the largest
        of every observable, then the second largest, and so on.
        """
        *found, notes = arrays.monte_carlo(self._model, self.weight_samples, self.input_samples)
        _warn(notes)
        return found[0], found[1]

    def get_fisher_information(self, gradients: Any, model_outputs: Any) -> np.ndarray:
        """Return Σ ∂p ∂pᵀ / p for each pair of samples, shape (M·N, num_weights, num_weights)."""
        slopes = arrays.real_array("gradients", gradients)
        outputs = arrays.real_array("model_outputs", model_outputs)
        if slopes.ndim != 3 or outputs.shape not in (slopes.shape[:2], (*slopes.shape[:2], 1)):
            raise InputError(
                f"gradients has shape {slopes.shape} and model_outputs {outputs.shape}. Pass "
                "(pairs, outcomes, weights) and (pairs, outcomes), as run_monte_carlo returns."
            )
        if outputs.min(initial=0) < -1e-12:
            raise InputError("model_outputs has negative entries. Pass probabilities.")
        require_memory(
            8 * len(slopes) * slopes.shape[2] ** 2,
            job=f"A Fisher matrix for each of {len(slopes):,} pairs of samples",
            remedy="Call get_effective_dimension, which does not store them.",
        )
        outputs = outputs.reshape(*slopes.shape[:2], 1)
        rows = slopes / np.sqrt(np.where(outputs > 0, outputs, np.inf))
        return rows.transpose(0, 2, 1) @ rows

    def get_normalized_fisher(self, normalized_fisher: Any) -> tuple[np.ndarray, float]:
        """Return F̂ for each weight sample, shape (M, num_weights, num_weights), and mean tr F.

        Args:
            normalized_fisher: What `get_fisher_information` returns. The name is Qiskit's.
        """
        fishers = arrays.real_array("normalized_fisher", normalized_fisher)
        draws, d = self._num_weight_samples, self._model.num_weights
        expected = (draws * self._num_input_samples, d, d)
        if fishers.shape != expected:
            raise InputError(
                f"normalized_fisher has shape {fishers.shape}. Pass {expected}, as "
                "get_fisher_information returns."
            )
        means = fishers.reshape(draws, -1, d, d).mean(axis=1)
        trace = np.trace(means.mean(axis=0))
        if trace <= 1e-28:
            raise UnsupportedError(
                "The Fisher matrix is zero: the weights do not change the outcomes, so they have "
                "no effective dimension. Check the circuit and what it measures."
            )
        return d * means / trace, trace

    def get_effective_dimension(self, dataset_size: Any) -> Any:
        """Return the effective dimension at one dataset size, or an array of it at several."""
        sizes = sample_sizes(dataset_size)
        Scale("abbas").resolution(sizes.min())  # Refuses a size that is too small, before the work.
        overridden = any(
            getattr(getattr(self, step), "__func__", None) is not getattr(EffectiveDimension, step)
            for step in _STEPS
        )
        if is_plain(self._model) and not overridden:
            network = translate(self._model, self.input_samples)
            domain = Draws(self.weight_samples)
            result = effective_dimension(
                network.model, network.inputs, n=sizes, domain=domain, scale="abbas"
            )
            inexact = () if result.kind == "exact" else (_LOWER_BOUND,)
            _warn((*network.warnings, *network.model.warnings, *inexact))
            return np.squeeze(result.value)[()]

        fishers, _ = self.get_normalized_fisher(
            self.get_fisher_information(*self.run_monte_carlo())
        )
        return self._get_effective_dimension(fishers, dataset_size)

    def _get_effective_dimension(self, normalized_fisher: Any, dataset_size: Any) -> Any:
        # Private in Qiskit too, but the only way to finish from the steps' own matrices.
        resolutions = [Scale("abbas").resolution(n) for n in sample_sizes(dataset_size).ravel()]
        fishers = arrays.real_array("normalized_fisher", normalized_fisher)
        eigenvalues = np.linalg.eigvalsh(fishers)
        rounding = eigenvalues.shape[1] * np.finfo(float).eps * eigenvalues[:, -1:]
        eigenvalues[eigenvalues < rounding] = 0
        values = [
            2 * logsumexp(log_cube_counts(eigenvalues, kappa), b=1 / len(fishers)) / math.log(kappa)
            for kappa in resolutions
        ]
        return np.squeeze(values)[()]


class LocalEffectiveDimension(EffectiveDimension):
    """The effective dimension at one vector of weights, such as a trained one.

    `weight_samples` has shape (num_weights,) or (1, num_weights); any number draws one vector.
    The rest is as for `EffectiveDimension`.

    Examples:
        >>> from qiskit import QuantumCircuit
        >>> from qiskit.circuit import Parameter
        >>> from qiskit_machine_learning.neural_networks import EstimatorQNN
        >>> from fisherscope.qiskit import LocalEffectiveDimension
        >>> circuit = QuantumCircuit(1)
        >>> _ = circuit.ry(Parameter("θ"), 0)
        >>> qnn = EstimatorQNN(circuit=circuit, weight_params=circuit.parameters)
        >>> print(f"{LocalEffectiveDimension(qnn, [2.0]).get_effective_dimension(5000):.4f}")
        1.0023
    """

    def _weights(self, samples: Any) -> np.ndarray:
        if isinstance(samples, numbers.Integral):
            return super()._weights(1)
        weights = super()._weights(np.atleast_2d(arrays.real_array("weight_samples", samples)))
        if len(weights) != 1:
            raise arrays.SampleError(
                f"weight_samples has shape {weights.shape}, and the local effective dimension is "
                f"at one point. Pass shape ({weights.shape[1]},), or use EffectiveDimension."
            )
        return weights


def _warn(notes: tuple[str, ...]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)

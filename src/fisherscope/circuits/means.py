"""A circuit's outputs as its framework returns them: expectation values and probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fisherscope.circuits.circuit import Circuit, Measurement, Observable, spread
from fisherscope.circuits.constants import Constant
from fisherscope.circuits.simulation import Simulation, flat_inputs
from fisherscope.circuits.sweeps import adjoint_sweep, tangent_sweep
from fisherscope.families import Gaussian


class Expectation:
    """One output, ⟨ψ|O|ψ⟩, of states (2^qubits, 1, draws, inputs). It needs no eigenbasis."""

    size = 1

    def __init__(self, observable: Observable, qubits: int) -> None:
        self._qubits = qubits
        self._terms = [(flips, torch.tensor(one)[..., None]) for flips, one in observable.terms]
        self.norm = sum(float(factors.abs().max()) for _, factors in self._terms)

    def _applied(self, states: Tensor) -> Tensor:
        by_wire = states.reshape(*(2,) * self._qubits, -1)
        terms = (by_wire.flip(flips) * factors for flips, factors in self._terms)
        return sum(terms, torch.zeros_like(by_wire)).reshape(states.shape)

    def overlaps(self, states: Tensor, others: Tensor) -> Tensor:
        """Return Re⟨ψ|O|φ⟩ for each φ in `others`, shape (1, vectors, draws, inputs)."""
        return _real_product(self._applied(states), others).sum(dim=0, keepdim=True)

    def covectors(self, states: Tensor) -> Tensor:
        """Return the μ whose Re(μ·φ) are the overlaps, shape (2^qubits, 1, draws, inputs)."""
        return self._applied(states).conj()


class Projectors:
    """The same for each outcome of a measurement, whose O is a projector."""

    norm = 1.0

    def __init__(self, measurement: Measurement, qubits: int) -> None:
        self.size = measurement.outcomes
        self._basis = Constant(measurement.basis, qubits)
        self._labels = torch.tensor(spread(measurement.labels, measurement.wires, qubits).ravel())

    def overlaps(self, states: Tensor, others: Tensor) -> Tensor:
        products = _real_product(self._basis.apply(states), self._basis.apply(others))
        return products.new_zeros(self.size, *products.shape[1:]).index_add(
            0, self._labels, products
        )

    def covectors(self, states: Tensor) -> Tensor:
        members = self._labels[:, None] == torch.arange(self.size)
        projected = self._basis.apply(states).conj() * members[:, :, None, None]
        return self._basis.apply(projected, transposed=True)


def _real_product(first: Tensor, second: Tensor) -> Tensor:
    return first.real * second.real + first.imag * second.imag


class CircuitMeans(Simulation):
    """Those outputs as means with Gaussian noise, as when they are fitted by least squares.

    Args:
        width: The number of outputs, if the framework adds some that are always 0.
    """

    __slots__ = ("_readouts",)
    # An output's degree in the state, which is the factor in its derivative.
    _degree = 2

    def __init__(
        self,
        circuit: Circuit,
        inputs: Tensor | None,
        theta: Tensor | None,
        names: Sequence[str] | None,
        family: Gaussian,
        width: int = 0,
    ) -> None:
        sizes = [getattr(one, "outcomes", 1) for one in circuit.measurements]
        self.family, self.sizes, self._width = family, sizes, max(sum(sizes), width)
        super().__init__(circuit, inputs, theta, names, rows=self._width)
        self.noise *= max(one.norm for one in self._readouts) / family.sd

    def _compile(self) -> None:
        super()._compile()
        self._readouts = [
            (Expectation if isinstance(one, Observable) else Projectors)(one, self.circuit.qubits)
            for one in self.circuit.measurements
        ]

    def _bras(self, states: Tensor) -> Tensor:
        return states

    def _overlaps(self, states: Tensor, others: Tensor) -> Tensor:
        """Return shape (draws, inputs, outputs, vectors)."""
        bras = self._bras(states)
        parts = [readout.overlaps(bras, others) for readout in self._readouts]
        unused = parts[0].new_zeros(self._width - sum(self.sizes), *parts[0].shape[1:])
        return torch.cat([*parts, unused]).permute(2, 3, 0, 1)

    def forward(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """Return the outputs (..., outputs) for x (..., width), as a layer of a network.

        These are plain torch operations, which vmap can follow. Their backward pass is the adjoint
        sweep, and can itself be differentiated.
        """
        theta = torch.cat([one.flatten() for one in weights]).to("cpu", torch.float64)
        inputs = x.reshape(x.shape[:-1].numel(), x.shape[-1]).to("cpu", torch.float64)
        start = self._program.encode(inputs, checked=False)
        states = self._program.forward(start, theta[None], inputs, checked=False)
        return self._overlaps(states, states).reshape(*x.shape[:-1], -1).to(x.device)

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        inputs = flat_inputs(inputs)
        means = thetas.new_empty(len(thetas), len(inputs), 1, self._width)
        for draws, batch, start in self._tiles(len(thetas), inputs):
            states = self._program.forward(start, thetas[draws], inputs[batch])
            means[draws, batch] = self._overlaps(states, states).mT
        return means

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        means, slopes = self._differentiated(thetas, inputs)
        return means[:, :, None], slopes[:, :, None]

    def _differentiated(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        inputs = flat_inputs(inputs)
        means = thetas.new_empty(len(thetas), len(inputs), self._width)
        slopes = thetas.new_zeros(*means.shape, self.d)
        for draws, batch, start in self._tiles(len(thetas), inputs):
            sweep = self._by_adjoint if self._adjoint else self._by_tangents
            states = sweep(start, thetas[draws], inputs[batch], slopes[draws, batch])
            means[draws, batch] = self._overlaps(states, states)[..., 0]
        return means, slopes.mul_(self._degree)

    def _by_adjoint(self, start: Tensor, thetas: Tensor, inputs: Tensor, out: Tensor) -> Tensor:
        """Write Re⟨ψ|O|∂ψ⟩ to `out`, and return ψ."""
        finals = []

        def covectors(states: Tensor) -> Tensor:
            finals.append(states.clone())
            bras = self._bras(states)
            parts = [
                one.covectors(bras).expand(-1, -1, *states.shape[2:]) for one in self._readouts
            ]
            return torch.cat(parts, dim=1)

        found = adjoint_sweep(self._program, start, thetas, inputs, covectors, store=self._store)
        out[:, :, : found.shape[1]] = found.permute(2, 3, 1, 0)
        return finals[0]

    def _by_tangents(self, start: Tensor, thetas: Tensor, inputs: Tensor, out: Tensor) -> Tensor:
        states, weights = tangent_sweep(self._program, start, thetas, inputs)
        out[..., weights] = self._overlaps(states[:, :1], states[:, 1:])
        return states[:, :1]

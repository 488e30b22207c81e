import pickle

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from scipy.stats import unitary_group

from fisherscope.api.prepare import prepare
from fisherscope.circuits import phases, simulation
from fisherscope.circuits.circuit import Circuit, Fixed, Measurement, Rotation
from fisherscope.circuits.model import ZERO_PROBABILITY, CircuitModel
from fisherscope.circuits.observables import measure_paulis, pauli_matrix
from fisherscope.core.errors import InputError, TooLargeError
from tests.circuits.oracle import assert_close, matrices, oracle

D = 4
CX = np.eye(4, dtype=complex)[[0, 1, 3, 2]]
HALF = {letter: pauli_matrix(letter) / 2 for letter in "XYZ"}
Z0 = measure_paulis([(1, {0: "Z"})])


def random_circuit(seed, qubits, outcomes, reupload=True):
    """Return a circuit with every kind of gate, and a plain simulation of its probabilities."""
    rng = np.random.default_rng(seed)
    gates, angles = [], {}

    def wires(count):
        return tuple(rng.permutation(qubits)[:count].tolist())

    def rotate(on, generator, formula, function):
        gates.append(Rotation(on, generator, formula))
        angles[gates[-1]] = function

    for wire in range(qubits):
        gates.append(Fixed((wire,), unitary_group.rvs(2, random_state=rng)))
        rotate((wire,), HALF["Y"], ("input", wire % 2), lambda w, x, i=wire % 2: x[i])
    for j in [*range(D), *rng.integers(D, size=3).tolist()]:
        weight = ("weight", j)
        rotate(wires(1), HALF["XYZ"[j % 3]], weight, lambda w, x, j=j: w[j])
        pair = wires(2)
        size = 2 ** len(pair)
        dense = rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size))
        if reupload:
            product = ("multiply", weight, ("input", 0))
            rotate(pair, (dense + dense.conj().T) / 8, product, lambda w, x, j=j: w[j] * x[0])
        gates.append(Fixed(wires(2), unitary_group.rvs(size, random_state=rng)))
        if qubits > 1:
            gates.append(Fixed(pair, CX))
            rotate(wires(1), HALF["Z"], ("sin", weight), lambda w, x, j=j: np.sin(w[j]))
            gates.append(Fixed(pair, CX))
            gates.append(Fixed(wires(2), np.diag([1, 1j, -1, 1j])[[2, 0, 3, 1]]))
    read = wires(qubits)
    labels = rng.permutation(2**qubits) % outcomes

    def probabilities(w, x):
        state = np.eye(1, 2**qubits).reshape((2,) * qubits)
        for gate in gates:
            fixed = isinstance(gate, Fixed)
            matrix = gate.matrix if fixed else expm(-1j * angles[gate](w, x) * gate.generator)
            front = range(len(gate.wires))
            moved = np.moveaxis(state, gate.wires, front)
            moved = (matrix @ moved.reshape(len(matrix), -1)).reshape(moved.shape)
            state = np.moveaxis(moved, front, gate.wires)
        return np.bincount(labels, abs(state.transpose(read).ravel()) ** 2)

    return Circuit(qubits, D, tuple(gates), (Measurement((), read, labels),)), probabilities


def samples(draws, inputs):
    rng = np.random.default_rng(5)
    return rng.uniform(-2, 2, (draws, D)), torch.tensor(rng.normal(size=(inputs, 2)))


@pytest.mark.parametrize(
    ("qubits", "outcomes", "method"),
    [
        (1, 2, "adjoint"),
        (3, 3, "adjoint"),
        (3, 8, "tangents"),
        (6, 2, "adjoint"),
        (7, 40, "tangents"),
        (9, 3, "adjoint"),
    ],
)
def test_both_sweeps_match_a_plain_simulation(qubits, outcomes, method):
    circuit, probabilities = random_circuit(qubits, qubits, outcomes)
    thetas, inputs = samples(2, 2)
    model = CircuitModel(circuit, inputs)

    expected = np.mean(
        [oracle(lambda w, x=x: probabilities(w, x), thetas[1]) for x in inputs.numpy()], 0
    )

    assert method in model.engine
    assert_close(matrices(model, thetas, inputs)[1], expected)
    found = model.probabilities(torch.tensor(thetas), inputs)[0][1, 0]
    assert_close(found, probabilities(thetas[1], inputs[0].numpy()), 1e-12)
    assert not model.warnings


@pytest.mark.parametrize("outcomes", [2, 64])
def test_tiles_tables_and_undoing_steps_change_nothing(outcomes, monkeypatch):
    circuit, _ = random_circuit(0, 6, outcomes)
    thetas, inputs = samples(3, 3)
    expected = CircuitModel(circuit, inputs).rows(torch.tensor(thetas), inputs)

    monkeypatch.setattr(simulation, "_TILE_BYTES", 1)
    monkeypatch.setattr(phases, "_TABLE_ENTRIES", 1)
    frugal = CircuitModel(circuit, inputs)

    assert not frugal._store
    assert_close(frugal.rows(torch.tensor(thetas), inputs), expected, 1e-12)


@pytest.mark.parametrize("outcomes", [2, 8])
def test_many_inputs_at_once_match_one_at_a_time(outcomes):
    circuit, _ = random_circuit(1, 3, outcomes, reupload=False)
    thetas, inputs = samples(3, 40)
    model = CircuitModel(circuit, inputs)
    singly = torch.cat([model.rows(torch.tensor(thetas), x[None]) for x in inputs], dim=1)
    assert_close(model.rows(torch.tensor(thetas), inputs), singly, 1e-12)


def test_encoded_inputs_are_reused_by_value_not_by_identity():
    circuit, _ = random_circuit(2, 2, 2)
    thetas, inputs = samples(2, 3)
    model = CircuitModel(circuit, inputs)
    first = matrices(model, thetas, inputs)
    np.testing.assert_array_equal(matrices(model, thetas, inputs), first)
    inputs += 1
    assert_close(
        matrices(model, thetas, inputs), matrices(CircuitModel(circuit, inputs), thetas, inputs)
    )


def test_a_pickle_is_the_same_before_and_after_use():
    circuit, _ = random_circuit(3, 3, 2)
    thetas, inputs = samples(2, 3)
    model = CircuitModel(circuit, inputs)
    before = pickle.dumps(model)
    expected = matrices(model, thetas, inputs)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(matrices(pickle.loads(before), thetas, inputs), expected)


@pytest.mark.parametrize("theta", [0, 1e-300, 1e-13, 1e-9, 1e-5, 2, np.pi - 1e-9, np.pi, 2 * np.pi])
@pytest.mark.parametrize("copies", [1, 3])
def test_rare_and_impossible_outcomes_keep_their_information(theta, copies):
    circuit = Circuit(1, 1, (Rotation((0,), HALF["Y"], ("weight", 0)),), (Z0,) * copies)
    model = CircuitModel(circuit, None)
    assert_close(matrices(model, [[theta]])[0], [[copies]], 1e-9)
    assert (ZERO_PROBABILITY in model.warnings) == (abs(np.sin(theta)) < 1e-11)


def test_an_outcome_that_never_occurs_raises_no_warning():
    gates = (Rotation((0,), HALF["X"], ("weight", 0)), Fixed((0, 1), CX))
    model = CircuitModel(Circuit(2, 1, gates, (Measurement((), (0, 1), np.arange(4)),)), None)
    assert_close(matrices(model, [[0.4]])[0], [[1]], 1e-13)
    assert not model.warnings


def test_rows_of_weights_that_change_nothing_stay_under_the_stated_noise():
    circuit, _ = random_circuit(4, 3, 2)
    last = Rotation((0,), HALF["Z"], ("multiply", 1e3, ("weight", D)))
    thetas, inputs = samples(20, 20)
    model = CircuitModel(Circuit(3, D + 1, (*circuit.gates, last), (Z0,)), inputs)
    rows = model.rows(torch.tensor(np.c_[thetas, thetas[:, 0]]), inputs)
    assert 0 < rows[..., D].abs().max() < model.noise < 1e-10


def test_an_angle_outside_its_domain_is_refused():
    gate = Rotation((0,), HALF["Y"], ("arcsin", ("weight", 0)))
    with pytest.raises(InputError, match="not a finite real number"):
        matrices(CircuitModel(Circuit(1, 1, (gate,), (Z0,)), None), [[2.0]])


@pytest.mark.parametrize("qubits", [45, 127, 2000])
def test_too_many_qubits_are_refused_by_number(qubits):
    with pytest.raises(TooLargeError, match=f"{qubits} qubits"):
        CircuitModel(Circuit(qubits, 1, (), (Z0,)), None)


def test_a_circuit_whose_sweeps_cannot_fit_is_refused_before_it_is_compiled(monkeypatch):
    monkeypatch.setattr("fisherscope.execution.memory.available_bytes", lambda: 2**26)
    monkeypatch.setattr(CircuitModel, "_compile", None)
    wires = tuple(range(16))
    gates = tuple(Rotation((wire,), np.diag([0.0, 1.0]), ("weight", wire)) for wire in wires)
    with pytest.raises(TooLargeError, match="16 qubits"):
        CircuitModel(Circuit(16, 16, gates, (Measurement((), wires, np.arange(2**16)),)), None)


def test_draws_that_are_shared_between_threads_give_the_same_matrices():
    circuit, _ = random_circuit(5, 5, 2)
    thetas, inputs = samples(31, 80)
    model, threads = CircuitModel(circuit, inputs), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = prepare(model, inputs).fisher_matrices(torch.tensor(thetas))
    finally:
        torch.set_num_threads(threads)
    assert_close(found, matrices(CircuitModel(circuit, inputs), thetas, inputs), 1e-12)

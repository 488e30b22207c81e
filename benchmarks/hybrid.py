"""Linear, a 4-qubit `TorchConnector`, Linear: our own sweep against the connector's derivatives.

The peer is the same call on a connector with its own `forward`, which is run as it stands.
"""

from typing import Any

import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import nn

import fisherscope as fs
from benchmarks.measure import check_agreement, show, target, timed


class Untranslated(TorchConnector):
    def forward(self, input_data: Any = None) -> Any:
        return super().forward(input_data)


def network(connector: Any) -> nn.Module:
    encoding, ansatz = zz_feature_map(4, reps=1), real_amplitudes(4, reps=1)
    qnn = EstimatorQNN(
        circuit=encoding.compose(ansatz),
        input_params=encoding.parameters,
        weight_params=ansatz.parameters,
        input_gradients=True,
    )
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), connector(qnn), nn.Linear(1, 2))


def main() -> None:
    X = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    print("d = 32, 100 inputs")

    def dimension(net: nn.Module) -> float:
        return fs.effective_dimension(net, X, n=1e4, family="categorical").value

    ours, theirs = network(TorchConnector), network(Untranslated)
    seconds, value = timed(lambda: dimension(ours), repeats=5)
    show("with fisherscope's sweep", seconds, "s")
    peer, found = timed(lambda: dimension(theirs), repeats=1)
    check_agreement(found, value, 1e-4)
    show("with the connector's derivatives", peer, "s")
    target("times faster", peer / seconds, least=100)


if __name__ == "__main__":
    main()

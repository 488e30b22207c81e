"""Time and peak memory of each engine at a usual size and at ten times it; and a refusal."""

import resource
import time
from functools import partial
from typing import Any

import torch
from torch import nn

import fisherscope as fs
from benchmarks.measure import isolated, peak_gb, show, target, timed
from benchmarks.support.networks import mlp


class _Packed(nn.Module):
    """Packed sequences have no batching rule, so they take the loop."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRU(4, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.cell(nn.utils.rnn.pack_padded_sequence(x, [5] * len(x), True))[1][0]


def _circuit() -> Any:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=4))
    def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
        qml.AngleEmbedding(inputs, wires=range(4))
        qml.StronglyEntanglingLayers(weights, wires=range(4))
        return qml.probs(wires=range(4))

    return qml.qnn.TorchLayer(circuit, {"weights": (3, 4, 3)})


def _job(name: str, times: int) -> tuple[Any, Any, dict[str, Any]]:
    if name == "Fisher side, inputs":
        return mlp(32, 16, 10), torch.randn(20_000 * times, 32), {}
    if name == "Gram side, parameters":
        return mlp(2000 * times, 500, 10), torch.randn(200, 2000 * times), {}
    if name == "vmap, inputs":
        model = fs.FunctionModel(lambda t, x: x @ t.view(50, 5).sin(), torch.randn(250))
        return model, torch.randn(10_000 * times, 50), {}
    if name == "loop, inputs":
        return _Packed(), torch.randn(100 * times, 5, 4), {}
    if name == "columns, outputs":
        return (
            mlp(4, 8).append(nn.Linear(8, 5000 * times).requires_grad_(False)),
            torch.randn(20, 4),
            {},
        )
    if name == "Nyström bounds, inputs":
        return mlp(32, 32, 10), torch.randn(2000 * times, 32), {"max_rank": 200}
    if name == "kept-row bounds, parameters":
        return mlp(500 * times, 500, 10), torch.randn(400, 500 * times), {"max_rank": 500}
    if name == "circuit, inputs":
        return _circuit(), torch.rand(2000 * times, 4), {"family": None}
    draws = fs.Draws(torch.rand(500 * times, 58))
    return mlp(4, 8, 2, activation=nn.Tanh), torch.randn(500, 4), {"domain": draws}


def measured(name: str) -> list[tuple[float, float]]:
    found = []
    for times in (1, 10):
        model, X, options = _job(name, times)
        options = {"family": "categorical"} | options
        seconds, _ = timed(partial(fs.fisher_spectrum, model, X, **options), 2)
        found.append((seconds, peak_gb()))
    return found


def refusal() -> float:
    """Ask for a 6.4 GB matrix under a cap of 6 GB of address space."""
    resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
    model, X = nn.Linear(280, 100), torch.randn(300, 280)
    measure = fs.fisher_spectrum
    start = time.perf_counter()
    try:
        measure(model, X, family="categorical", max_rank=30_000)
    except fs.FisherscopeError as error:
        assert "GB of memory" in str(error)  # noqa: PT017
        return time.perf_counter() - start
    raise AssertionError("The job was not refused.")


if __name__ == "__main__":
    for engine in (
        "Fisher side, inputs",
        "Gram side, parameters",
        "vmap, inputs",
        "loop, inputs",
        "columns, outputs",
        "batched draws, draws",
        "Nyström bounds, inputs",
        "kept-row bounds, parameters",
        "circuit, inputs",
    ):
        (usual, small), (tenfold, large) = isolated("benchmarks.scaling", "measured", engine)
        target(
            f"{engine} × 10: {usual:.2f} s, {small:.2f} → {large:.2f} GB", tenfold / usual, most=12
        )
    show("refusal of a job beyond a cap on memory", isolated("benchmarks.scaling", "refusal"), "s")

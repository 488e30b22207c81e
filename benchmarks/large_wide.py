"""Far beyond exact: the wide network on 60,000 inputs, at the defaults."""

import torch

import fisherscope as fs
from benchmarks.measure import isolated, peak_gb, show, target, timed
from benchmarks.support import networks

INPUTS = 60_000


def measured(tolerance: float | None) -> tuple[float, float, float, float]:
    net, X = networks.wide(INPUTS)
    seconds, result = timed(
        lambda: fs.effective_dimension(net, X, family="categorical", tolerance=tolerance), 1
    )
    print(result)
    return seconds, result.lower, result.upper, peak_gb()


def epoch_seconds() -> float:
    """Plain SGD in batches of 256, timed on a fifth of the data."""
    net, X = networks.wide(INPUTS // 5)
    y, optimiser = torch.randint(10, (len(X),)), torch.optim.SGD(net.parameters(), lr=0.01)
    return 5 * timed(lambda: networks.epoch(net, X, y, optimiser, batch=256))[0]


def run(tolerance: float | None, epochs: int) -> None:
    seconds, lower, upper, memory = isolated("benchmarks.large_wide", "measured", tolerance)
    show(f"{lower:,.0f} to {upper:,.0f}", seconds, "s")
    show("one training epoch", each := epoch_seconds(), "s")
    width = 100 * (upper - lower) / (upper + lower)
    target("half-width", width, most=100 * (tolerance or 0.05), unit="%")
    target("time in training epochs", seconds / each, most=epochs)
    target("peak memory", memory, most=2, unit="GB")


if __name__ == "__main__":
    run(None, epochs=200)

"""Beyond exact: the wide network on 60,000 inputs, with ten minutes of quadrature."""

import sys
from typing import Any

import fisherscope as fs
from benchmarks.measure import isolated, peak_gb, show, target, timed
from benchmarks.support import networks


def measured(inputs: int, options: dict[str, Any]) -> tuple[float, float, float, float]:
    net, X = networks.wide(inputs)
    seconds, result = timed(
        lambda: fs.effective_dimension(net, X, n=6e4, family="categorical", **options), 1
    )
    return seconds, result.lower, result.upper, peak_gb()


def run(label: str, inputs: int, **options: Any) -> tuple[float, float]:
    seconds, lower, upper, memory = isolated("benchmarks.bounds", "measured", inputs, options)
    show(f"{label}: {lower:,.0f} to {upper:,.0f}, {memory:.2f} GB", seconds, "s")
    return seconds, memory


if __name__ == "__main__":
    budget = float(sys.argv[1]) if sys.argv[1:] else 600
    # A small rank, so that the fixed cost of the eigenvalues does not hide the growth.
    few, _ = run("6,000 inputs, max_rank=1000", 6_000, max_rank=1000)
    many, _ = run("60,000 inputs, max_rank=1000", 60_000, max_rank=1000)
    target("time for ten times the inputs", many / few, most=10)
    _, memory = run("60,000 inputs", 60_000)
    target("peak memory", memory, most=2, unit="GB")
    run(f"{budget:g} s of quadrature", 60_000, max_rank=1000, tolerance=0.01, seconds=budget)

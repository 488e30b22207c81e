"""Guaranteed bounds alone, at max_rank=1000: the wide network on 6,000 and 60,000 inputs."""

import fisherscope as fs
from benchmarks.measure import isolated, peak_gb, show, target, timed
from benchmarks.support import networks


def measured(inputs: int) -> tuple[float, float, float, float]:
    net, X = networks.wide(inputs)
    options = {"n": 6e4, "family": "categorical", "max_rank": 1000}
    seconds, result = timed(lambda: fs.effective_dimension(net, X, **options), 1)
    return seconds, result.lower, result.upper, peak_gb()


def run(inputs: int) -> tuple[float, float]:
    seconds, lower, upper, memory = isolated("benchmarks.bounds", "measured", inputs)
    show(f"{inputs:,} inputs: {lower:,.0f} to {upper:,.0f}", seconds, "s")
    return seconds, memory


if __name__ == "__main__":
    (few, _), (many, memory) = run(6_000), run(60_000)
    target("time for ten times the inputs", many / few, most=10)
    target("peak memory", memory, most=2, unit="GB")

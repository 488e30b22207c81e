"""Just beyond exact: a convolutional network of 38,282 parameters on 1,500 digits."""

import fisherscope as fs
from benchmarks.measure import show, target, timed
from benchmarks.support import networks

if __name__ == "__main__":
    net, X = networks.digits_convolutional()
    ours, result = timed(lambda: fs.effective_dimension(net, X, family="categorical"), 1)
    show(f"{result.lower:,.1f} to {result.upper:,.1f} ({result.kind})", ours, "s")
    seconds, exact = timed(
        lambda: fs.effective_dimension(net, X, family="categorical", max_rank=13_500), 1
    )
    show(f"the exact spectrum: {exact.value:,.1f}", seconds, "s")
    assert exact.kind == "exact"
    assert result.lower <= exact.value <= result.upper
    width = 100 * (result.upper - result.lower) / 2 / result.value
    target("half-width", width, most=5, unit="%")
    target("time over the exact spectrum's", ours / seconds, most=0.25)

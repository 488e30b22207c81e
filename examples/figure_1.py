"""Redraw Figure 1 of Berezniuk et al. (2020), with 95% intervals, as figure_1.png.

The paper does not say which networks it used, so only the shape of its curves can be compared.
These are tanh classifiers 4-h-5 with h = 1 to 8 hidden units, so that d = 10h + 5, on 100
standard normal inputs, with every parameter in [-1, 1]. The right panel's d = 55 is h = 5.

It takes a few minutes on two cores. `--quick` uses 64 plain draws, which give no upper ends.
"""

import sys
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch

import fisherscope as fs

N = 1e4
SIZES = np.geomspace(1e2, 1e10, 17)
X = np.random.default_rng(0).standard_normal((100, 4))
EFFORT = {"method": "plain", "budget": 64} if "--quick" in sys.argv else {"tolerance": 0.02}


def measure(hidden: int, n: Any) -> Any:
    net = torch.nn.Sequential(
        torch.nn.Linear(4, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, 5)
    ).double()
    return fs.effective_dimension(net, X, n=n, family="categorical", domain=fs.Box(-1, 1), **EFFORT)


def draw(axes: plt.Axes, x: Any, value: Any, lower: Any, upper: Any) -> None:
    bars = [value - lower, np.where(np.isfinite(upper), upper - value, 0)]
    axes.errorbar(x, value, bars, fmt=".-", capsize=3, label="effective dimension")


widths = []
for hidden in (1, 2, 3, 4, 5, 6, 8):
    result = measure(hidden, N)
    widths.append([result.d, result.value, result.lower, result.upper])
    print(f"d = {result.d}: {result.value:.2f} ({result.lower:.2f} to {result.upper:.2f})")
curve = measure(5, SIZES)
print(curve)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
d, *ends = np.transpose(widths)
draw(left, d, *ends)
left.plot(d, d, "--", color="grey", label="d")
left.set(xlabel="parameters d", ylabel="dimension", title="tanh 4-h-5 at n = 10,000")
draw(right, SIZES, curve.value, curve.lower, curve.upper)
right.axhline(curve.d, ls="--", color="grey", label=f"d = {curve.d}")
# Adding one vector to every class's weights changes no probability, so the rank is below d.
right.axhline(curve.spectrum.rank, ls=":", color="grey", label=f"rank = {curve.spectrum.rank}")
right.set(xscale="log", xlabel="observations n", title="tanh 4-5-5")
for axes in (left, right):
    axes.set_ylim(bottom=0)
    axes.legend(loc="lower right", frameon=False)
figure.savefig("figure_1.png", dpi=150)

"""Models whose determined combinations are known, for tests and benchmarks."""

import numpy as np
from scipy.integrate import solve_ivp

TIGHT = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-12}
TIMES = np.linspace(0.25, 6, 24)


def michaelis_menten(x, V, K):
    return V * x / (K + x)


def biexponential(t, a, k, b, m):
    return a * np.exp(-k * t) + b * np.exp(-m * t)


# Experiments with few points: the model, its inputs, the true parameters and the noise.
SIMULATED = {
    "Michaelis-Menten": (michaelis_menten, np.array([0.2, 0.5, 1, 2, 3, 5]), [10, 3], 0.6),
    "biexponential": (biexponential, np.linspace(0, 6, 10), [2, 2, 1, 0.4], 0.05),
}


def differential_equations(**solver):
    """Return by name each model, its parameters, its rank and its combinations."""

    def solved(slope, start, t):
        return solve_ivp(slope, (0, t[-1]), start, t_eval=t, **solver).y[0]

    def forced(t, a, b, c):
        return c * solved(lambda s, x: -a * x + b * np.sin(s), [0.0], t)

    def compartments(t, k1, k2, k3, k4):
        rates = np.array([[-(k1 + k2), k3], [k2, -(k3 + k4)]])
        return solved(lambda _, x: rates @ x, [1.0, 0.0], t)

    def saturating(t, V, K, c, x0):
        return c * solved(lambda _, x: -V * x / (K + x), [x0], t)

    return {
        "forced": (forced, [0.7, 1.3, 2.0], 2, ["b * c"]),
        "compartments": (compartments, [0.3, 0.8, 0.5, 0.1], 3, ["k1 + k2", "k3 + k4", "k2 * k3"]),
        "saturating": (saturating, [1.5, 2.0, 0.8, 5.0], 3, ["V * c", "K * c", "c * x0"]),
    }

"""Curves with known answers, and the information that the product finds for one."""

import numpy as np
from scipy.integrate import solve_ivp

from fisherscope.api.prepare import prepare

T = np.linspace(0.5, 10, 20)


def decay(t, a, k):
    return a * np.exp(-k * t)


def decay_jacobian(t, a, k):
    return np.column_stack([np.exp(-k * t), -a * t * np.exp(-k * t)])


def information(model, x=None, **options):
    engine = prepare(model, x, **options)
    return engine.observations * engine.fisher_matrices()[0].numpy()


def ode(name, **tolerances):
    """Return a function, its parameters, and the number of combinations that it determines."""

    def first(slope, start, t):
        return solve_ivp(slope, (0, t[-1]), start, t_eval=t, **tolerances).y[0]

    def forced(t, a, b, c):
        return c * first(lambda s, x: b * np.sin(s) - a * x, [0.0], t)

    def compartments(t, k1, k2, k3, k4):
        rates = np.array([[-k1 - k2, k3], [k2, -k3 - k4]])
        return first(lambda _, x: rates @ x, [1.0, 0.0], t)

    def saturating(t, V, K, c, x0):
        return c * first(lambda _, x: -V * x / (K + x), [x0], t)

    def unobserved(t, a, b):
        return first(lambda _, x: [-a * x[0], a * x[0] - b * x[1]], [1.0, 0.0], t)

    return {
        "forced": (forced, [0.7, 1.3, 2.0], 2),
        "compartments": (compartments, [0.5, 0.8, 0.3, 0.2], 3),
        "saturating": (saturating, [1.0, 2.0, 1.5, 5.0], 3),
        "unobserved": (unobserved, [0.4, 1.5], 1),
    }[name]

"""Odd shapes, types and values give a sound answer or a `FisherscopeError`, and nothing else."""

import contextlib
import json
import math

import numpy as np
import pytest
import torch
from scipy import stats

import fisherscope as fs

P = np.random.default_rng(0).dirichlet([1, 1, 1], (4, 2))
ENSEMBLE = fs.Ensemble(P, draw_axis=0)
ODD = [
    *(None, "text", True, 0, -1, 2, 2.5, 1e-320, 1e300, -1e300, math.nan, math.inf, 1j),
    *([], [[]], [1, [2]], {}, {"a": 1}, [None], object(), len, [0, 0, 0], [1e308] * 3, [3, 1]),
    *(
        P,
        P[0],
        P[0, 0],
        P[..., :1],
        P * 1e-320,
        -P,
        P.astype(np.float16),
        P > 0.3,
        P.astype(object),
    ),
    *(
        np.ma.masked_less(P, 0.2),
        np.zeros((0, 3)),
        P.astype(np.longdouble),
        np.eye(3, dtype=np.uint8),
    ),
    *(torch.tensor(P).bfloat16(), torch.tensor(P[0], requires_grad=True), torch.eye(3).to_sparse()),
    *(
        torch.tensor([0, 2]),
        stats.norm(),
        stats.poisson([0, 1, 2]),
        torch.distributions.Beta(1.0, 2.0),
    ),
]


def linear(outputs=3):
    return fs.FunctionModel(lambda t, x: x @ t.view(3, outputs), np.zeros(3 * outputs))


def estimated(posterior, delta):
    estimate = fs.delta_estimate(posterior, delta)
    assert not np.isnan(np.array(estimate.to_dict()["log_mass"], float)).any()
    return fs.generalization_error(posterior, estimate, delta)


def ensemble(draws, delta, **options):
    return estimated(fs.Ensemble(draws, **options), delta)


def conjugate(kind):
    return lambda data, delta, **parameters: estimated(kind(**parameters).update(data), delta)


def regression(X, y, at, **prior):
    return estimated(fs.posteriors.LinearRegression(**prior).update(X, y).predict(at), 0.5)


def loss(logits, target, **options):
    return fs.DeltaLoss(**options)(logits, target).detach().double().nan_to_num(0)


def from_models(**options):
    return estimated(fs.Ensemble.from_models(**options), 0.5)


CALLS = {
    "divergence": (fs.divergence, {"p": P, "q": P[0], "delta": 0.3}),
    "logs": (fs.divergence, {"p": -P, "q": -P[0], "delta": 2, "log": True}),
    "normals": (fs.divergence, {"p": stats.norm(1, 2), "q": stats.norm(), "delta": 0.3}),
    "coordinates": (lambda p, delta: abs(fs.delta_coordinates(p, delta)), {"p": P, "delta": 0.3}),
    "ensemble": (
        ensemble,
        {
            "draws": P,
            "delta": 0.3,
            "draw_axis": 0,
            "chain_axis": None,
            "weights": None,
            "family": None,
        },
    ),
    "gaussians": (
        ensemble,
        {"draws": P[:, 0, 0], "delta": 0, "draw_axis": 0, "family": "gaussian", "sd": 1},
    ),
    "error": (fs.generalization_error, {"posterior": ENSEMBLE, "q": P[0], "delta": 1}),
    "dirichlet": (
        conjugate(fs.posteriors.Dirichlet),
        {"data": [1, 0, 2], "delta": 0.3, "concentration": [1, 1, 1]},
    ),
    "mean": (
        conjugate(fs.posteriors.GaussianMean),
        {"data": [1], "delta": 0.3, "mean": 0, "count": 1, "sd": 1},
    ),
    "normal-gamma": (
        conjugate(fs.posteriors.NormalGamma),
        {"data": [1], "delta": 0, "mean": 0, "count": 1, "shape": 1, "rate": 1},
    ),
    "poisson": (
        conjugate(fs.posteriors.GammaPoisson),
        {"data": [1], "delta": 0, "shape": 1, "rate": 1},
    ),
    "regression": (
        regression,
        {"X": P[0], "y": [1, 2], "at": P[1], "mean": [0, 0, 0], "prior_precision": 1, "sd": 1},
    ),
    "loss": (
        loss,
        {
            "logits": torch.zeros(2, 3),
            "target": torch.tensor([0, 2]),
            "delta": 0.5,
            "weight": None,
            "ignore_index": 1,
        },
    ),
    "models": (from_models, {"models": [linear()], "X": P[0], "family": "categorical"}),
    "project": (
        fs.project,
        {
            "posterior": ENSEMBLE,
            "model": linear(),
            "X": P[0],
            "delta": 1,
            "family": "categorical",
            "max_steps": 2,
        },
    ),
    "tied": (fs.project, {"posterior": ENSEMBLE, "model": "tied", "delta": 1, "groups": [0, 0, 1]}),
    "risk": (
        lambda **options: fs.risk(**options).optimal.value,
        {"rules": 0.5, "prior": fs.posteriors.Dirichlet([1, 1]), "n": 2, "delta": 1, "seed": 0},
    ),
    "boltzmann": (
        lambda **options: abs(fs.boltzmann_rule(**options).direction["theta"]),
        {"model": linear(1), "data": P[0], "samples": P[1]},
    ),
    "reinforcement": (
        lambda **options: abs(fs.reinforcement_rule(**options).direction["theta"]),
        {"model": linear(1), "log_target": [0, 1], "samples": P[1]},
    ),
}


def check_sound(result):
    if hasattr(result, "to_json"):
        assert repr(result)
        result = [float(json.loads(result.to_json())[part]) for part in ("irreducible", "excess")]
    assert (torch.as_tensor(result) >= 0).all()


@pytest.mark.parametrize("name", CALLS)
def test_each_argument_survives_odd_values(name):
    call, usual = CALLS[name]
    check_sound(call(**usual))
    for argument in usual:
        for odd in ODD:
            try:
                with contextlib.suppress(fs.FisherscopeError):
                    check_sound(call(**usual | {argument: odd}))
            except Exception as error:
                error.add_note(f"With {argument}={odd!r}")
                raise

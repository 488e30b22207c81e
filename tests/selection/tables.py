"""Seeded tables and problems whose truth is known."""

import numpy as np
import pandas as pd
from scipy import special

from fisherscope.selection.fitting.architecture import Architecture
from fisherscope.selection.fitting.likelihoods import (
    CategoricalLikelihood,
    GaussianLikelihood,
    PoissonLikelihood,
)
from fisherscope.selection.fitting.problem import FittingProblem

FAMILIES = ("gaussian", "categorical", "poisson")
TRUTHS = {
    "linear": lambda a, b, c: a - 0.7 * b + 0.4 * c,
    "nonlinear": lambda a, b, c: 2 * np.tanh(2 * a) * np.tanh(2 * b) + np.cos(2 * c),
    "noise": lambda a, b, c: 0 * a,
}


def table(truth="linear", family="gaussian", *, rows=200, seed=0):
    """Return columns a, b and c, and a target y drawn from `family` about `truth`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=list("abc"))
    signal = TRUTHS[truth](frame.a, frame.b, frame.c)
    if family == "categorical":
        return frame.assign(y=np.where(random.random(rows) < special.expit(2 * signal), "u", "v"))
    if family == "poisson":
        return frame.assign(y=random.poisson(np.exp(1 + signal / 2)))
    return frame.assign(y=signal + 0.7 * random.normal(size=rows))


def problem(family, hidden=(), *, rows=90, seed=0):
    """Return four inputs in three blocks. `family` is a name, or a number of classes."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 4))
    if family == "gaussian":
        likelihood, y = GaussianLikelihood(), features[:, 0] + random.normal(size=rows)
    elif family == "poisson":
        likelihood, y = PoissonLikelihood(), random.poisson(np.exp(features[:, 0])).astype(float)
    else:
        scores = features[:, :family] + random.gumbel(size=(rows, family))
        likelihood, y = CategoricalLikelihood(family), scores.argmax(axis=1)
    edges = np.array([0, rows // 4, rows // 2, rows])
    return FittingProblem(
        Architecture((4, *hidden, likelihood.outputs)), likelihood, features, y, edges
    )


def leaves(value):
    """Yield every number, string and None in nested dicts and lists, with its key."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from leaves(item)
        else:
            yield key, item


def assert_sound(fields):
    """Check what holds of every report. In JSON, a NaN would have become None."""
    optional = {"accuracy", "rmse", "noise_variance", "identifiability"}
    assert [key for key, item in leaves(fields) if item is None and key not in optional] == []
    models = {model["name"]: model for model in fields["models"]}
    assert abs(sum(model["mixture_weight"] for model in models.values()) - 1) < 1e-9
    assert models[fields["best"]]["log_loss"] == min(m["log_loss"] for m in models.values())
    assert models[fields["recommended"]]["parameters"] <= models[fields["best"]]["parameters"]
    for model in models.values():
        assert (model["accuracy"] is None) != (model["rmse"] is None)
        assert 0 <= model["mackay_gamma"] <= model["parameters"] + 1e-6
        assert 1 <= model["resolved"] <= model["parameters"]
        assert float(model["delta_error"]["value"]) >= 0
        assert float(model["excess_error"]["value"]) >= 0
        assert np.all(np.diff([step["error"] for step in model["forecast"]]) <= 0)

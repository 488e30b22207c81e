"""Jobs that cannot fit in the free memory are refused before they allocate."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import fisherscope as fs
from fisherscope.core.errors import TooLargeError
from fisherscope.execution import memory


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def gaussians(*shape):
    return fs.Ensemble(ones(*shape), draw_axis=0, family="gaussian", sd=1)


def laplace():
    net = nn.Linear(1, 100)
    return fs.posteriors.Laplace(net, torch.ones(1, 1), family="categorical", prior_precision=1)


JOBS = {
    "arrays": lambda: fs.divergence(ones(4000, 1, 2), ones(4000, 2), 0.5),
    "objects": lambda: fs.divergence(stats.norm(ones(2000, 1)), stats.norm(ones(2000)), 0.5),
    "gaussian draws": lambda: gaussians(2000, 2000),
    "estimate": lambda: fs.delta_estimate(fs.Ensemble(ones(1, 2000, 2000), draw_axis=0), 0.5),
    "density": lambda: fs.delta_estimate(gaussians(2, 2000), 1).log_prob(ones(2000, 1)),
    "models": lambda: fs.Ensemble.from_models(
        [nn.Linear(1, 10)] * 100, ones(10**4, 1), family="categorical"
    ),
    "regression": lambda: fs.posteriors.LinearRegression(np.zeros(2000), 1, sd=1),
    "laplace": lambda: laplace().predict(torch.ones(1000, 1)),
    "student": lambda: fs.project(
        fs.Ensemble([[[0.5, 0.5]]], draw_axis=0),
        nn.Linear(10**5, 2),
        ones(1, 10**5),
        delta=1,
        family="categorical",
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_larger_than_the_free_memory_is_refused(job, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**26)
    with pytest.raises(TooLargeError, match="GB of memory"):
        JOBS[job]()

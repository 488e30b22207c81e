"""Slips in combining and distilling models, each of which would give a plausible wrong number."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

import fisherscope as fs

X = torch.linspace(-2, 2, 12).reshape(6, 2)


def linear(outputs, scale=1.0):
    weights = scale * np.cos(np.arange(2 * outputs))
    return fs.FunctionModel(lambda theta, x: x @ theta.view(2, outputs), weights)


TEACHERS = [linear(4), linear(4, 2)]


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"batch_sampler": BatchSampler(RandomSampler(X), 2, drop_last=False)},
        {"sampler": BatchSampler(RandomSampler(X), 2, drop_last=False), "batch_size": None},
        {"sampler": DistributedSampler(X, num_replicas=1, rank=0)},
    ],
)
def test_a_shuffled_loader_is_refused_wherever_rows_are_matched_by_position(options):
    loader = DataLoader(X, **options)
    ensemble = fs.Ensemble.from_models(TEACHERS, X, family="categorical")
    laplace = fs.posteriors.Laplace(linear(2), loader, family="categorical", prior_precision=1)
    for call in (
        lambda: fs.Ensemble.from_models(TEACHERS, loader, family="categorical"),
        lambda: fs.project(ensemble, linear(4), loader, delta=1, family="categorical"),
        lambda: laplace.predict(loader),
    ):
        with pytest.raises(fs.FisherscopeError, match="shuffle=False"):
            call()


def test_the_student_predicts_what_was_scored_though_it_was_passed_in_training_mode():
    student = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), linear(4).float())
    ensemble = fs.Ensemble.from_models(TEACHERS, X, family="categorical")
    found = fs.project(ensemble, student, X, delta=1, family="categorical", max_steps=3)
    torch.testing.assert_close(found.model(X).softmax(-1), found.distribution.float())


def test_a_named_family_is_fitted_in_inference_mode_too():
    def excess():
        means = torch.tensor([0.0, 2.0], dtype=torch.float64)
        members = fs.Ensemble(means, draw_axis=0, family="gaussian", sd=1)
        return float(fs.project(members, "gaussian", delta=0.5).excess)

    expected = excess()
    with torch.inference_mode():
        assert excess() == pytest.approx(expected)


def test_an_unstated_noise_and_a_sigmoid_taken_for_a_logit_are_flagged():
    def warnings(model, family):
        ensemble = fs.Ensemble.from_models([model], X, family=family)
        return " ".join(fs.delta_estimate(ensemble, 1).warnings)

    assert "Gaussian(sd=" in warnings(linear(1), "gaussian")
    assert 'family "probabilities"' in warnings(nn.Sequential(linear(1), nn.Sigmoid()), "bernoulli")
    assert not warnings(linear(1), fs.families.Gaussian(sd=1)) + warnings(linear(1), "bernoulli")


def test_members_keep_their_labels_and_masks():
    first = pd.DataFrame([[0.9, 0.1]], columns=["a", "b"])
    aligned = fs.Ensemble([first, first], draw_axis=0)
    np.testing.assert_allclose(fs.delta_estimate(aligned, 1).distribution, first)
    with pytest.raises(fs.FisherscopeError, match="another order"):
        fs.Ensemble([first, first[["b", "a"]]], draw_axis=0)
    with pytest.raises(fs.FisherscopeError, match="masked"):
        fs.Ensemble([[0.5, 0.5], np.ma.masked_less([0.9, 0.1], 0.2)], draw_axis=0)


@pytest.mark.parametrize(
    ("family", "q", "remedy"),
    [
        ("bernoulli", linear(1), r"model\(X\)"),
        ("bernoulli", [-1.0, 1.0], "softmax"),
        ("bernoulli", np.full(6, 0.3), r"\[1 - s, s\]"),
        ("poisson", np.full(6, 0.3), "scipy.stats.poisson"),
    ],
)
def test_a_prediction_in_the_wrong_form_is_told_the_right_one(family, q, remedy):
    with pytest.raises(fs.FisherscopeError, match=remedy):
        fs.generalization_error(fs.Ensemble.from_models([linear(1)], X, family=family), q, 0.5)


def test_tensors_that_torch_cannot_compute_with_are_widened_or_refused():
    counts = torch.tensor([1.0, 3.0]).to(torch.float8_e4m3fn)
    assert fs.divergence(counts, [1, 1], delta=2) == pytest.approx(2)
    assert fs.posteriors.Dirichlet([1, 1]).update(counts).concentration.tolist() == [2, 4]
    with pytest.raises(fs.FisherscopeError, match="meta"):
        fs.divergence(torch.ones(2, device="meta"), [1, 1], delta=2)

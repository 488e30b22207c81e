"""Ensembles on finitely many outcomes."""

import json
import math
import pickle

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import special, stats

import fisherscope as fs
from tests.divergences import oracle

MEMBERS = np.random.default_rng(0).dirichlet(np.ones(4), (5, 3))


def naive(members, delta):
    average = np.mean(members**delta, 0) ** (1 / delta)
    return average / average.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("values", "family"),
    [
        (np.log(MEMBERS), "log_probabilities"),
        (np.log(MEMBERS) + np.arange(5)[:, None, None], "categorical"),
        (torch.distributions.Categorical(torch.tensor(MEMBERS)), None),
        (list(torch.tensor(MEMBERS)), None),
    ],
)
def test_every_form_of_the_same_draws_agrees(values, family):
    posterior = fs.Ensemble(values, draw_axis=0, family=family)
    np.testing.assert_allclose(fs.delta_estimate(posterior, 0.3).distribution, naive(MEMBERS, 0.3))
    error = fs.generalization_error(posterior, [0.25] * 4, 0.3)
    assert float(error.total) == pytest.approx(fs.divergence(MEMBERS, [0.25] * 4, 0.3).mean())
    assert (error.kind, error.standard_error) == ("exact", 0)


def test_each_bernoulli_entry_is_an_input():
    success = MEMBERS[..., 0].T
    expected = naive(np.stack([1 - success.T, success.T], -1), 0.5)
    for posterior in (
        fs.Ensemble(success, draw_axis=1, family="bernoulli_probabilities"),
        fs.Ensemble(special.logit(success), draw_axis=-1, family="bernoulli"),
        fs.Ensemble(stats.bernoulli(success), draw_axis=1),
    ):
        np.testing.assert_allclose(fs.delta_estimate(posterior, 0.5).distribution, expected)


@pytest.mark.parametrize("shape", [(300, 70, 9), (20, 2, 5000)])
def test_draws_on_any_axis_are_read_tile_by_tile(shape):
    members = np.random.default_rng(1).dirichlet(np.ones(shape[2]), shape[:2]).astype(np.float32)
    posterior = fs.Ensemble(members.swapaxes(0, 1).copy(), draw_axis=1)
    estimate = fs.delta_estimate(posterior, 0.7)
    np.testing.assert_allclose(estimate.distribution, naive(members.astype(float), 0.7), 1e-12)
    errors = fs.generalization_error(posterior, estimate, 0.7).per_input.irreducible
    np.testing.assert_allclose(errors, fs.divergence(members, estimate.distribution, 0.7).mean(0))


@pytest.mark.parametrize("delta", [-1, 0, 0.5, 1, 2])
def test_a_draw_of_zero_weight_is_ignored(delta):
    members = np.array([[1, 0], [0.3, 0.7], [0.6, 0.4]])
    with_idle = fs.Ensemble(members, draw_axis=0, weights=[0, 2, 2])
    found = fs.generalization_error(with_idle, [0.5, 0.5], delta)
    assert found.total == pytest.approx(fs.divergence(members[1:], [0.5, 0.5], delta).mean())


@pytest.mark.parametrize("delta", [0, 1e-12, 0.5, 1 - 1e-12, 1, 2])
def test_nearly_equal_members_keep_the_digits_of_their_tiny_spread(delta):
    members = np.array([[0.25, 0.75], [0.25 + 2**-26, 0.75 - 2**-26]])
    found = fs.generalization_error(fs.Ensemble(members, draw_axis=0), None, delta).irreducible
    with mp.workdps(oracle.DIGITS):
        d = mp.mpf(delta or "1e-40")
        best = [((mp.mpf(a) ** d + mp.mpf(b) ** d) / 2) ** (1 / d) for a, b in members.T]
        shares = [
            oracle.share(p, q / sum(best), d)
            for row in members
            for p, q in zip(row, best, strict=True)
        ]
    assert found == pytest.approx(float(sum(shares) / 2), rel=1e-11, abs=0)


def test_a_mass_that_underflows_still_has_an_estimate():
    posterior = fs.Ensemble([[1, 0], [0, 1]], draw_axis=0)
    estimate = fs.delta_estimate(posterior, 1e-4)
    np.testing.assert_allclose(estimate.distribution, [0.5, 0.5])
    assert estimate.log_mass == pytest.approx(-9999 * math.log(2))
    expected = fs.divergence([1, 0], [0.5, 0.5], 1e-4)
    assert fs.generalization_error(posterior, estimate, 1e-4).total == pytest.approx(expected)


def test_tensors_stay_tensors_and_pass_gradients():
    members = torch.tensor(MEMBERS, requires_grad=True)
    logits = torch.zeros(3, 4, dtype=torch.float64, requires_grad=True)

    def error(members, logits):
        posterior = fs.Ensemble(members, draw_axis=0)
        return fs.generalization_error(posterior, logits.softmax(-1), 0.3).total

    assert torch.autograd.gradcheck(error, (members, logits), fast_mode=True)
    estimate = fs.delta_estimate(fs.Ensemble(members.float(), draw_axis=0), 0.3)
    assert estimate.distribution.dtype == estimate.mass.dtype == torch.float32
    assert "outcome" in repr(estimate)


def test_results_are_frozen_strict_json_that_prints_and_pickles():
    posterior = fs.Ensemble(MEMBERS, draw_axis=0)
    error, estimate = (
        fs.generalization_error(posterior, [1, 0, 0, 0], 1),
        fs.delta_estimate(posterior, 1),
    )
    assert json.loads(error.to_json())["total"] == "inf"
    assert "inf" in error._repr_html_()
    with pytest.raises(AttributeError):
        error.total = 0
    np.testing.assert_allclose(json.loads(estimate.to_json())["distribution"], MEMBERS.mean(0))
    restored = pickle.loads(pickle.dumps(estimate))
    np.testing.assert_allclose(
        restored.log_prob([0, 3, 4]), [*np.log(MEMBERS.mean(0)[[0, 1], [0, 3]]), -np.inf]
    )


def test_probabilities_declared_as_logits_are_flagged():
    estimate = fs.delta_estimate(fs.Ensemble(MEMBERS, draw_axis=0, family="categorical"), 1)
    assert "means logits" in estimate.warnings[0]


@pytest.mark.parametrize(
    ("members", "options", "cause"),
    [
        (MEMBERS, {}, "never guessed"),
        (MEMBERS, {"draw_axis": 3}, "not an axis"),
        (MEMBERS, {"draw_axis": -1}, "holds the outcomes"),
        (MEMBERS, {"draw_axis": 0, "chain_axis": 0}, "same axis"),
        (MEMBERS, {"draw_axis": 1, "chain_axis": 0}, "too few"),
        (-MEMBERS, {"draw_axis": 0}, "negative"),
        (MEMBERS * np.nan, {"draw_axis": 0}, "NaN"),
        (MEMBERS[:0], {"draw_axis": 0}, "empty"),
        (MEMBERS, {"draw_axis": 0, "weights": [1, 1, -1, 1, 1]}, "negative"),
        (MEMBERS, {"draw_axis": 0, "weights": [0] * 5}, "all zero"),
        (MEMBERS, {"draw_axis": 0, "weights": [1, 2]}, "one weight a draw"),
        (MEMBERS, {"draw_axis": 0, "family": "gaussian"}, "sd="),
        (MEMBERS, {"draw_axis": 0, "family": "gaussian", "sd": np.ones(4)}, "every axis"),
        (MEMBERS * 0, {"draw_axis": 0}, "No estimate exists"),
        (np.eye(2), {"draw_axis": 0}, "No estimate exists for δ = 0"),
    ],
)
def test_bad_ensembles_are_named(members, options, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.delta_estimate(fs.Ensemble(members, **options), 0)


@pytest.mark.parametrize(
    ("q", "cause"),
    [
        ([0.5, 0.5], "2 outcomes"),
        (np.full((2, 4), 0.25), "one prediction an input"),
        ([1, 1, 1, 1], "normalized=False"),
        (stats.norm(), "the real line"),
    ],
)
def test_bad_predictions_are_named(q, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.generalization_error(fs.Ensemble(MEMBERS, draw_axis=0), q, 0.5)

import numpy as np
import pytest
import torch
from scipy import signal

from fisherscope.numerics import monte_carlo
from fisherscope.numerics.autocorrelation import chain_error


@pytest.mark.parametrize("correlation", [0, 0.8, -0.3])
def test_an_autoregression_has_its_textbook_effective_size(correlation):
    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    found = chain_error(torch.tensor(signal.lfilter([1], [1, -correlation], noise)))
    expected = noise.size * (1 - correlation) / (1 + correlation)
    assert found.effective_draws.item() == pytest.approx(expected, rel=0.1)
    assert found.standard_error.item() == pytest.approx(1 / (1 - correlation) / 80_000**0.5, 0.05)
    assert found.r_hat < 1.01


def test_chains_that_disagree_or_drift_raise_r_hat():
    noise = torch.tensor(np.random.default_rng(0).normal(size=(4, 200)))
    assert chain_error(noise + torch.arange(4)[:, None]).r_hat > 1.3
    assert chain_error(noise + torch.linspace(0, 4, 200)).r_hat > 1.3


def test_summaries_of_weights_survive_underflow():
    logs, groups = np.array([-900, 5, -900.0]), np.array([0, 1, 0])
    np.testing.assert_allclose(monte_carlo.log_sums_by_group(logs, groups), [np.log(2) - 900, 5])
    assert monte_carlo.effective_size(np.array([1, 1, 2]) * 1e-200) == pytest.approx(16 / 6)
    assert monte_carlo.student_factor(10) == pytest.approx(2.262, abs=1e-3)

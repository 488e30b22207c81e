import math

import pytest
import torch
from torch import distributions as td

import fisherscope as fs

ZERO = torch.zeros(2)


def test_a_thin_normal_in_float32_keeps_the_digits_of_its_factor():
    # The covariance, [[1, 1], [1, 1 + 2⁻²⁸]], is singular in float32.
    p, q = (
        td.MultivariateNormal(ZERO, scale_tril=torch.tensor([[1, 0], [1, thickness]]))
        for thickness in (2.0**-14, 2.0**-13)
    )
    found = fs.divergence(p, q, delta=1)
    assert found.dtype == torch.float32
    assert float(found) == pytest.approx(math.log(2) - 3 / 8, rel=1e-6)


def test_a_normal_may_be_given_by_its_precision_or_a_low_rank_factor():
    p = td.LowRankMultivariateNormal(ZERO, torch.tensor([[1.0], [2.0]]), torch.ones(2))
    q = td.MultivariateNormal(ZERO + 1, precision_matrix=torch.tensor([[2.0, 1], [1, 3]]))
    assert float(fs.divergence(p, q, delta=1)) == pytest.approx(float(td.kl_divergence(p, q)))


def test_a_subclass_counts_as_its_base_only_if_it_has_the_same_density():
    class Scaled(td.Normal):
        def log_prob(self, value):
            return super().log_prob(value) + self.shift

    p, state = Scaled(1.0, 1.0), torch.get_rng_state()
    p.shift = 0
    assert float(fs.divergence(p, td.Normal(0.0, 1.0), delta=1)) == pytest.approx(0.5)
    assert torch.equal(torch.get_rng_state(), state)
    p.shift = 0.1
    with pytest.raises(fs.FisherscopeError, match="Scaled, which has no closed form"):
        fs.divergence(p, td.Normal(0.0, 1.0), delta=1)

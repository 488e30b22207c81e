import numpy as np
import pytest
import torch

from fisherscope.numerics import symmetric


@pytest.mark.parametrize("side", [5, 70, 800])
def test_a_lower_triangle_gives_the_squared_singular_values(side):
    rows = torch.tensor(np.random.default_rng(0).normal(size=(side, 4)))
    rows[1] = 0
    lower = torch.zeros(side, side, dtype=torch.float64)
    symmetric.add_row_products(lower, rows)
    torch.testing.assert_close(symmetric.mirrored(lower.clone()), rows @ rows.T)
    torch.testing.assert_close(symmetric.row_products(rows[None])[0], rows @ rows.T)
    expected = np.pad(np.linalg.svd(rows, compute_uv=False) ** 2, (0, side - 4))
    np.testing.assert_allclose(symmetric.descending_eigenvalues(lower), expected, atol=1e-10)

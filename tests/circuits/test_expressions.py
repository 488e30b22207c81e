import pytest
import torch

from fisherscope.circuits.expressions import (
    OPERATIONS,
    Formulas,
    combine,
    slopes,
    variables,
)

W0, W1, X0 = ("weight", 0), ("weight", 1), ("input", 0)
BINARY = ("add", "subtract", "multiply", "divide", "pow", "remainder")


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_has_autograd_s_derivative(name):
    left, right = combine("multiply", W0, X0), combine("subtract", W1, combine("divide", W0, 3.0))
    formula = combine(name, *[left, right][: 1 + (name in BINARY)])
    theta = torch.tensor([0.6, 0.9], dtype=torch.float64, requires_grad=True)
    operands = [theta[0] * 0.7, theta[1] - theta[0] / 3][: 1 + (name in BINARY)]
    expected = getattr(torch, name)(*operands)

    found = slopes(formula)
    formulas = Formulas([formula, found.get(0, 0.0), found.get(1, 0.0)])
    values = formulas(theta.detach()[None], torch.tensor([[0.7]], dtype=torch.float64)).ravel()

    torch.testing.assert_close(values[0], expected.detach())
    torch.testing.assert_close(values[1:], torch.autograd.grad(expected, theta)[0])


def test_axes_that_nothing_depends_on_stay_short():
    thetas, inputs = torch.ones(5, 2, dtype=torch.float64), torch.ones(7, 1, dtype=torch.float64)
    assert Formulas([W0, W1, 2.0])(thetas, inputs).shape == (3, 5, 1)
    assert Formulas([X0])(thetas, inputs).shape == (1, 1, 7)
    assert Formulas([X0, W1])(thetas, inputs).shape == (2, 5, 7)


def test_a_weight_times_zero_leaves_the_formula():
    formula = combine("add", combine("multiply", W0, 0.0), combine("sin", W1))
    assert variables(formula, "weight") == {1}

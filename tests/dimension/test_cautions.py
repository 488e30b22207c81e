"""Each warning appears where it should, and only there."""

import numpy as np
import pytest
import torch

import fisherscope as fs
from tests.dimension.known_integrals import rates
from tests.dimension.small_models import inputs, network, planted


def says(result, words):
    return any(words in warning for warning in result.warnings)


def test_a_resolution_below_e_is_flagged_once_for_all_such_n():
    spectrum = fs.fisher_spectrum(planted([1, 1]), family="gaussian")
    (warning,) = spectrum.effective_dimension([100, 17, 7]).warnings
    assert warning.startswith("At n=7 (and 1 more), κ=1.11 is small")
    assert spectrum.effective_dimension(18).warnings == ()


def test_too_few_inputs_are_flagged_where_more_would_raise_the_value():
    net, X = network(4, 5, 5), inputs(3000, 4)
    few, some, many = (
        fs.effective_dimension(net, X[:count], n=1e4, family="categorical")
        for count in (10, 1500, 3000)
    )
    assert few.value < 0.95 * many.value
    assert says(few, "too few inputs")
    assert says(few, "cap the rank at 40")
    assert abs(some.value / many.value - 1) < 0.01
    assert some.warnings == many.warnings == ()


def test_the_noise_floor_is_flagged_only_where_it_could_matter():
    spectrum = fs.fisher_spectrum(
        network(4, 30, 3)[::2].float(), inputs(400, 4), family="categorical"
    )
    assert spectrum.rank == 10
    assert not says(spectrum.effective_dimension(1e4), "noise floor")
    assert says(spectrum.effective_dimension(1e14), "noise floor")


def test_draws_that_a_few_dominate_stay_exact_and_say_so():
    known = rates(20)
    wide = np.random.default_rng(0).uniform(-1, 1, (200, 20))
    results = [
        fs.effective_dimension(known.model, n=1e4, domain=fs.Draws(thetas))
        for thetas in (wide, wide / 100)
    ]
    assert [result.kind for result in results] == ["exact", "exact"]
    assert [says(result, "effective sample size") for result in results] == [True, False]
    assert results[0].effective_sample_size < 5 < 150 < results[1].effective_sample_size


def test_the_effective_sample_size_is_kishs():
    model = fs.FunctionModel(lambda theta: theta**2 / 2, [1.0])
    result = fs.effective_dimension(
        model, n=16 * torch.pi, family="gaussian", domain=fs.Draws([[0], [1], [1], [0]])
    )
    # F̂ is 0 or 2 and κ = 8, so the weights are 1 and √17.
    assert np.isclose(result.effective_sample_size, (2 + 2 * 17**0.5) ** 2 / 36, rtol=1e-12)


@pytest.mark.parametrize("n", [100, 1e14])
def test_one_row_never_suffices_for_a_line(n):
    line = fs.FunctionModel(lambda theta, x: theta[0] + theta[1] * x, [0.0, 1.0])
    result = fs.effective_dimension(line, np.ones(1), n=n, family="gaussian")
    assert says(result, "1 input determines about 1 direction, and caps the rank at 1")
    with pytest.raises(fs.FisherscopeError, match="Pass more distinct inputs"):
        fs.complexity(line, np.ones(1), n=n, family="gaussian", domain=fs.Box(0, 1))


def test_a_model_with_no_inputs_is_never_told_to_pass_more():
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit"))
    def circuit(w):
        qml.RY(w[0], 0)
        qml.RY(w[1], 1)
        return qml.probs([0, 1])

    weights = qml.numpy.array([0.3, 0.4])
    rates = fs.FunctionModel(lambda theta: theta[None], [0.3, 0.4])
    for model, X, family in [(circuit, (weights,), None), (rates, None, "poisson")]:
        result = fs.effective_dimension(model, X, n=1e4, family=family)
        assert (result.inputs, result.warnings) == (0, ())
        with pytest.raises(fs.FisherscopeError, match="no inputs to count"):
            fs.effective_dimension(model, X, family=family)


def test_too_little_information_to_learn_anything_is_flagged_and_the_trace_is_shown():
    spectrum = fs.fisher_spectrum(planted([3e-5, 1e-5]), family="gaussian")
    (warning,) = spectrum.effective_dimension([1e4, 3e4]).warnings
    assert warning.startswith("At n=10000, n·tr F is 0.4, below 1")
    assert "standard error of 1.6 or more" in warning
    result = spectrum.effective_dimension(3e4)
    assert result.warnings == ()
    assert "ignores the noise level (tr F = 4e-05). For standard errors, use fs.identify" in repr(
        result
    )

"""The GPU path, on CUDA if there is any, and else in a process with a simulated device."""

import copy
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import fisherscope as fs
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import mlp, normal, seeded

SIMULATED = "FISHERSCOPE_SIMULATED_DEVICE" in os.environ
if SIMULATED:
    from tests.fisher import second_device
DEVICE = second_device.NAME if SIMULATED else "cuda"
# Off the CPU an LSTM needs a fused kernel, which only a real device has.
RECURRENT = "RNN" if SIMULATED else "LSTM"

if not (SIMULATED or torch.cuda.is_available()):

    def test_on_a_simulated_device():
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        variables["FISHERSCOPE_SIMULATED_DEVICE"] = "1"
        ran = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stdout
        assert " passed" in ran.stdout

else:

    @pytest.fixture(autouse=True)
    def _device_rules():
        if not SIMULATED:
            yield
            return
        second_device.REFUSED.clear()
        with second_device.Factories():
            yield
        for refusal in second_device.REFUSED:
            raise refusal

    @pytest.mark.parametrize(
        "name", ["convolutions", RECURRENT, "embedding_tied_to_the_head", "cross_attention"]
    )
    def test_the_device_gives_the_cpus_value_even_with_tf32_on(name, request):
        matmul = torch.backends.cuda.matmul
        request.addfinalizer(partial(setattr, matmul, "fp32_precision", "none"))
        matmul.fp32_precision = "tf32"
        build, X, _ = ARCHITECTURES[name]
        model, options = seeded(build), {"n": 1e6, "family": "categorical"}
        expected = pytest.approx(fs.effective_dimension(model, X, **options).value, rel=1e-5)
        assert fs.effective_dimension(model, X, device=DEVICE, **options).value == expected
        assert next(model.parameters()).is_cpu
        moved = {id(p): torch.nn.Parameter(p.to(DEVICE)) for p in model.parameters()}
        assert fs.effective_dimension(copy.deepcopy(model, moved), X, **options).value == expected
        assert matmul.fp32_precision == "tf32"

    @pytest.mark.parametrize("by_default", [False, True], ids=["named", "the default device"])
    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"max_rank": 20},
            {"max_rank": 20, "tolerance": 0.05},
            {"domain": fs.Draws(normal(5, 93))},
            {"domain": fs.Ball(0.01), "budget": 64},
        ],
        ids=["fisher side", "bounds", "quadrature", "draws", "ball"],
    )
    def test_every_method_gives_the_cpus_ends(options, by_default):
        model, X = mlp(5, 10, 3), normal(200, 5)
        cpu = fs.effective_dimension(model, X, family="categorical", **options)
        with torch.device(DEVICE) if by_default else nullcontext():
            there = fs.effective_dimension(model, X, family="categorical", device=DEVICE, **options)
        tolerance = 2 * options.get("tolerance", 1e-6)
        assert (there.lower, there.upper) == pytest.approx((cpu.lower, cpu.upper), rel=tolerance)

    def test_identify_gives_the_cpus_interval():
        model, X = mlp(2, 1), normal(20, 2)
        options = {"y": X[:, 0] ** 3, "sd": 1, "profile": "bias"}
        cpu = fs.identify(model, X, **options)
        with torch.device(DEVICE):
            there = fs.identify(model, X, device=DEVICE, **options)
        for one, other in zip(there.parameters.values(), cpu.parameters.values(), strict=True):
            assert one.upper == pytest.approx(other.upper, rel=1e-5)

    @pytest.mark.parametrize("hidden", [10, 200], ids=["factored", "spectrum"])
    def test_the_evidence_is_the_cpus(hidden):
        model, X, y = mlp(5, hidden, 3), normal(20, 5), torch.arange(20) % 3
        expected = fs.evidence(model, X, y, family="categorical").value
        with torch.device(DEVICE):
            found = fs.evidence(model, X, y, family="categorical", device=DEVICE).value
        assert found == pytest.approx(expected, rel=1e-6)

    def test_a_models_own_tensors_follow_the_default_device():
        model, X = mlp(5, 3), normal(20, 5)
        model.register_forward_hook(lambda _, __, outputs: outputs * torch.arange(3))
        expected = fs.effective_dimension(model, X, family="categorical").value
        with torch.device(DEVICE):
            found = fs.effective_dimension(model, X, family="categorical", device=DEVICE).value
        assert found == pytest.approx(expected, rel=1e-9)

    @pytest.mark.parametrize("max_rank", [20, 100], ids=["gram side", "parameter side"])
    def test_posteriors_give_the_cpus_predictions(max_rank):
        model, X, y = mlp(5, 4, 3), normal(6, 5), torch.arange(6) % 3
        options = {"family": "categorical", "prior_precision": 30, "max_rank": max_rank}
        brief = partial(fs.posteriors.Sampled, max_evaluations=100, chains=4)
        kinds = [(fs.posteriors.Laplace, 1e-5), (brief, 0.3)]
        for kind, tolerance in kinds[: 1 + (max_rank == 20)]:
            cpu = fs.delta_estimate(kind(model, X, y, **options).predict(X), 0)
            with torch.device(DEVICE):
                there = kind(model, X, y, device=DEVICE, **options).predict(X)
            found = fs.delta_estimate(there, 0).distribution
            torch.testing.assert_close(found, cpu.distribution, rtol=tolerance, atol=0)

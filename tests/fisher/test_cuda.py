import pytest
import torch

import fisherscope as fs
from tests.fisher.architectures import ARCHITECTURES
from tests.fisher.oracle import mlp, normal, seeded

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    "name", ["convolutions", "LSTM", "embedding_tied_to_the_head", "cross_attention"]
)
def test_the_gpu_gives_the_cpus_value_even_with_tf32_on(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    build, X, _ = ARCHITECTURES[name]
    model, options = seeded(build), {"n": 1e6, "family": "categorical"}
    expected = pytest.approx(fs.effective_dimension(model, X, **options).value, rel=1e-5)
    assert fs.effective_dimension(model, X, device="cuda", **options).value == expected
    assert not next(model.parameters()).is_cuda
    assert fs.effective_dimension(model.cuda(), X, **options).value == expected
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_rank": 20},
        {"max_rank": 20, "tolerance": 0.05},
        {"domain": fs.Draws(normal(5, 93))},
    ],
    ids=["fisher side", "bounds", "quadrature", "draws"],
)
def test_every_method_gives_the_cpus_ends(options):
    cpu, gpu = (
        fs.effective_dimension(
            mlp(5, 10, 3), normal(200, 5), family="categorical", device=device, **options
        )
        for device in ("cpu", "cuda")
    )
    tolerance = options.get("tolerance", 1e-6)
    assert (gpu.lower, gpu.upper) == pytest.approx((cpu.lower, cpu.upper), rel=2 * tolerance)

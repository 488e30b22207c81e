"""`DeltaLoss` against torch's own losses."""

import math

import pytest
import torch
from torch.nn import functional

import fisherscope as fs


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (5, 4, 3, 2)])
def test_at_1_it_is_cross_entropy_with_weights_and_ignored_labels(shape, reduction):
    logits = normal(*shape).requires_grad_()
    labels = normal(*shape, seed=1).argmax(min(1, len(shape) - 1))
    if labels.ndim:
        labels[0] = -100
    options = {"weight": torch.tensor([1, 2, 0.5, 3]).double(), "reduction": reduction}
    losses = (
        fs.DeltaLoss(1, **options)(logits, labels),
        functional.cross_entropy(logits, labels, **options),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in losses))


@pytest.mark.parametrize("log_target", [False, True])
def test_at_1_it_is_kl_for_probabilities(log_target):
    logits, target = normal(5, 4), normal(5, 4, seed=1).log_softmax(1)
    target = target if log_target else target.exp()
    expected = functional.kl_div(
        logits.log_softmax(1), target, reduction="batchmean", log_target=log_target
    )
    torch.testing.assert_close(fs.DeltaLoss(1, log_target=log_target)(logits, target), expected)


@pytest.mark.parametrize("delta", [0.2, 0.5, 2])
def test_labels_and_one_hot_targets_give_the_divergence_over_axis_1(delta):
    logits, labels = normal(5, 4, 3).requires_grad_(), normal(5, 4, 3, seed=1).argmax(1)
    one_hot = functional.one_hot(labels, 4).double()
    expected = fs.divergence(one_hot, logits.softmax(1).mT, delta)
    loss = fs.DeltaLoss(delta, reduction="none")
    for target in (labels, one_hot.mT):
        torch.testing.assert_close(loss(logits, target), expected)
        assert torch.autograd.gradcheck(lambda x, t=target: loss(x, t), logits, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_confident_and_masked_logits_keep_their_type_and_finite_gradients(dtype):
    logits = torch.tensor([[0, 2048, -math.inf]], dtype=dtype, requires_grad=True)
    loss = fs.DeltaLoss(1)(logits, torch.tensor([[1.0, 0, 0]]))
    loss.backward()
    assert (loss.item(), loss.dtype) == (2048, dtype)
    assert logits.grad.tolist() == [[-1, 1, 0]]


@pytest.mark.parametrize(
    ("delta", "logits", "target", "cause"),
    [
        (0, normal(2, 3), torch.tensor([0, 1]), "infinite"),
        (1, normal(2, 3), torch.tensor([0, 3]), "outside 0 to 2"),
        (1, normal(2, 3), torch.tensor([0.0, 1.0]), "class indices of shape"),
        (1, normal(2, 3), normal(2, 3), "negative"),
        (1, normal(2, 3) * math.nan, torch.tensor([0, 1]), "NaN"),
    ],
)
def test_bad_input_is_named(delta, logits, target, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.DeltaLoss(delta)(logits, target)

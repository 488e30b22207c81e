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


def formula(logits, p, delta):
    q = logits.double().softmax(-1)
    if delta in (0, 1):
        own, other = (p, q) if delta else (q, p)
        return (own * (own / other).log() - own + other).sum(-1)
    return (delta * p + (1 - delta) * q - p**delta * q ** (1 - delta)).sum(-1) / (delta - delta**2)


@pytest.mark.parametrize("delta", [-1, 0, 0.3, 0.5, 1, 2])
@pytest.mark.parametrize("log_target", [False, True])
def test_tempered_losses_and_gradients_match_the_formula_across_pieces(delta, log_target):
    logits, p = normal(5, 20_000).requires_grad_(), 1.5 * normal(5, 20_000, seed=1).softmax(1)
    loss = fs.DeltaLoss(delta, temperature=2.5, log_target=log_target, reduction="none")
    for wrt in ([logits], [logits, p]):
        p.requires_grad_(len(wrt) > 1)
        pair = loss(logits, p.log() if log_target else p), formula(logits / 2.5, p, delta)
        torch.testing.assert_close(*pair, rtol=1e-11, atol=0)
        slopes = [torch.autograd.grad(losses @ normal(5), wrt) for losses in pair]
        torch.testing.assert_close(*slopes, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("delta", [0, 0.5, 1])
def test_a_student_that_nearly_agrees_keeps_every_digit_of_its_loss(delta):
    # To second order, every δ gives half the variance of the logits' differences.
    logits, moves = normal(3, 50), 1e-6 * normal(3, 50, seed=1)
    p = logits.softmax(1)
    centred = moves - (p * moves).sum(1, keepdim=True)
    student = (logits + moves).requires_grad_()
    losses = fs.DeltaLoss(delta, reduction="none")(student, p)
    torch.testing.assert_close(losses, (p * centred**2).sum(1) / 2, rtol=1e-5, atol=0)
    slopes = torch.autograd.grad(losses.sum(), student)[0]
    torch.testing.assert_close(slopes, p * centred, rtol=1e-4, atol=1e-13)


def test_a_confident_right_answer_keeps_its_tiny_loss_and_gradient():
    logits = torch.tensor([[60.0, 0]], requires_grad=True)
    loss = fs.DeltaLoss(1)(logits, torch.tensor([0]))
    loss.backward()
    found = [loss.item(), *logits.grad[0].tolist()]
    assert found == pytest.approx([math.exp(-60), -math.exp(-60), math.exp(-60)], rel=1e-6, abs=0)


TARGETS = {
    "labels": normal(3, 4, 5, seed=1).argmax(-1),
    "soft": normal(3, 4, 5, seed=1).softmax(-1),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_it_is_mapped_and_differentiated_like_any_torch_function(kind):
    logits, targets, loss = normal(3, 4, 5), TARGETS[kind], fs.DeltaLoss(0.4, temperature=2)
    p = functional.one_hot(targets, 5).double() if kind == "labels" else targets
    expected = torch.vmap(torch.func.grad_and_value(lambda x, p: formula(x / 2, p, 0.4).mean()))
    found = torch.vmap(torch.func.grad_and_value(loss))(logits, targets)
    torch.testing.assert_close(found, expected(logits, p))
    shared = torch.vmap(loss, in_dims=(2, None))(logits.movedim(0, 2), targets[0])
    torch.testing.assert_close(shared, formula(logits / 2, p[0], 0.4).mean(1))
    point = logits[0].clone().requires_grad_()
    assert torch.autograd.gradcheck(loss, (point, targets[0]), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, (point, targets[0]), fast_mode=True)
    with pytest.raises(fs.FisherscopeError, match="NaN"):
        torch.vmap(loss)(logits * math.nan, targets)


@pytest.mark.parametrize("kind", TARGETS)
def test_it_compiles_into_one_graph_and_still_checks_values(kind):
    logits, target, loss = normal(4, 5).requires_grad_(), TARGETS[kind][0], fs.DeltaLoss(0.4)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    pair = compiled(logits, target), loss(logits, target)
    torch.testing.assert_close(*pair)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits) for value in pair))
    with pytest.raises(fs.FisherscopeError, match=r"negative|outside"):
        compiled(logits, target - 7)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_compiled_vmap_of_it_is_right():
    logits, targets, loss = normal(3, 4, 5), TARGETS["soft"], fs.DeltaLoss(0.4)
    found = torch.compile(torch.vmap(loss), backend="eager")(logits, targets)
    # The compiler would otherwise remember to leave the loss alone.
    torch.compiler.reset()
    torch.testing.assert_close(found, formula(logits, targets, 0.4).mean(1))


def test_a_temperature_is_positive():
    with pytest.raises(fs.FisherscopeError, match="temperature=0 is not positive"):
        fs.DeltaLoss(1, temperature=0)

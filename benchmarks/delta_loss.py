"""`DeltaLoss` against cross-entropy, forward and backward, on 128 × 50,257 float32 logits."""

from pathlib import Path

import torch
from torch.nn import functional

import fisherscope as fs
from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed

SHAPE = (128, 50_257)


def arguments(kind: str) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    logits, teacher = (3 * torch.randn(SHAPE, generator=generator) for _ in range(2))
    return logits.requires_grad_(), teacher.argmax(1) if kind == "labels" else teacher.softmax(1)


def measure(kind: str, delta: float | None) -> tuple[float, float]:
    """Return the seconds and the extra gigabytes. None stands for cross-entropy."""
    logits, wanted = arguments(kind)
    loss = functional.cross_entropy if delta is None else fs.DeltaLoss(delta)
    torch.autograd.grad(loss(logits[:1], wanted[:1]), logits)
    # Linux then forgets the peak that making the arguments set.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_gb()
    torch.autograd.grad(loss(logits, wanted), logits)
    extra = peak_gb() - before
    return timed(lambda: torch.autograd.grad(loss(logits, wanted), logits)[0].shape, 5)[0], extra


def check(kind: str, delta: float) -> None:
    """Compare with the formula in float64, which at δ = 1 has cross-entropy's gradient."""
    logits, wanted = arguments(kind)
    logits, wanted = logits[:8], wanted[:8]
    p = functional.one_hot(wanted, SHAPE[1]).double() if kind == "labels" else wanted.double()
    q = logits.double().softmax(1)
    if delta == 1:
        shares = p.xlogy(p) - p * q.log() - p + q
    else:
        shares = (delta * p + (1 - delta) * q - p**delta * q ** (1 - delta)) / (delta * (1 - delta))
    ours, theirs = fs.DeltaLoss(delta)(logits, wanted), shares.sum(1).mean()
    check_agreement(ours.item(), theirs.item(), 1e-6)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, theirs)))


def main() -> None:
    for kind in ("labels", "probabilities"):
        peer_seconds, peer_memory = isolated("benchmarks.delta_loss", "measure", kind, None)
        show(f"{kind}: cross-entropy", peer_seconds, "s")
        show("  memory beyond its arguments", peer_memory, "GB")
        for delta in (0.3, 0.5, 1):
            check(kind, delta)
            seconds, memory = isolated("benchmarks.delta_loss", "measure", kind, delta)
            target(f"{kind}, δ = {delta}: ratio of times", seconds / peer_seconds, most=3)
            target("  ratio of memory", memory / peer_memory, most=2)


if __name__ == "__main__":
    main()

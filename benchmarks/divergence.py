"""The δ-divergence against the naive formula in torch, on 1e7 float64 outcomes."""

import torch

import fisherscope as fs
from benchmarks.measure import check_agreement, show, target, timed

OUTCOMES = 10**7
DELTA = 0.3


def naive(p: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    return (DELTA * p + (1 - DELTA) * q - p**DELTA * q ** (1 - DELTA)).sum() / (DELTA * (1 - DELTA))


def compare(label: str, p: torch.Tensor, q: torch.Tensor) -> None:
    p, q = p / p.sum(), q / q.sum()
    ours, value = timed(lambda: fs.divergence(p, q, DELTA))
    theirs, expected = timed(lambda: naive(p, q))
    check_agreement(value, expected, 1e-9)
    show(f"{label}: fisherscope", ours, "s")
    show(f"{label}: naive formula", theirs, "s")
    target(f"{label}: ratio of times", ours / theirs, most=1)


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    p, q = torch.rand(2, OUTCOMES, dtype=torch.float64, generator=generator)
    compare("positive", p, q)
    kept = torch.rand(2, OUTCOMES, generator=generator) > 0.1
    compare("10% zeros", p * kept[0], q * kept[1])
    compare("q within 1% of p", p, p * (0.99 + 0.02 * q))


if __name__ == "__main__":
    main()

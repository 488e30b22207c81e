"""How far laplace-torch's Kronecker and diagonal evidence lie from the exact one, on digits."""

import tempfile
from pathlib import Path

import torch
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_digits
from torch import Tensor, nn

from benchmarks.measure import PEERS, check_agreement, isolated, show, timed
from benchmarks.support.networks import mlp

SIZES, PRECISION = (64, 32, 10), 1.0


def digits() -> tuple[Tensor, Tensor]:
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)


def at_the_mode() -> nn.Module:
    net, (X, y) = mlp(*SIZES, activation=nn.Tanh), digits()
    optimiser = torch.optim.LBFGS(
        net.parameters(), max_iter=1000, history_size=20, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = PRECISION * sum(p.square().sum() for p in net.parameters()) / 2
        total = nn.functional.cross_entropy(net(X), y, reduction="sum") + penalty
        total.backward()
        return total

    optimiser.step(loss)
    return net


def by_laplace_torch(weights: str, structure: str) -> tuple[float, float, float]:
    """Return the seconds, the evidence at `PRECISION`, and the precision that maximises it."""
    from laplace import Laplace

    net = mlp(*SIZES, activation=nn.Tanh)
    net.load_state_dict(torch.load(weights))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*digits()), 600)

    def run() -> tuple[Laplace, float]:
        fit = Laplace(net, "classification", subset_of_weights="all", hessian_structure=structure)
        fit.fit(loader)
        return fit, float(fit.log_marginal_likelihood(torch.tensor([PRECISION])))

    seconds, (fit, value) = timed(run, 1 if structure == "full" else 2)
    best = minimize_scalar(
        lambda log: -float(fit.log_marginal_likelihood(torch.tensor([float(log)]).exp())),
        bounds=(-3, 3),
        options={"xatol": 0.02},
    )
    return seconds, value, float(torch.tensor(best.x).exp())


def main() -> None:
    import fisherscope as fs

    net, (X, y) = at_the_mode(), digits()
    options = {"family": "categorical", "prior_precision": PRECISION}
    seconds, exact = timed(lambda: fs.evidence(net, X, y, **options), 2)
    show(f"fisherscope, {exact.kind}: evidence of {exact.d:,} parameters", exact.value, "nats")
    show("  best prior precision", fs.evidence(net, X, y, family="categorical").prior_precision)
    show("  time", seconds, "s")
    with tempfile.TemporaryDirectory() as folder:
        weights = str(Path(folder, "weights.pt"))
        torch.save(net.state_dict(), weights)
        for structure in ("full", "kron", "diag"):
            arguments = ("by_laplace_torch", weights, structure)
            time, value, best = isolated("benchmarks.evidence", *arguments, python=PEERS)
            if structure == "full":
                check_agreement(exact.value, value, 1e-3)
            show(f"laplace-torch, {structure}: evidence", value, "nats")
            show("  off by", value - exact.value, "nats")
            show("  best prior precision", best)
            show("  time, over fisherscope's", time / seconds, "×")


if __name__ == "__main__":
    main()

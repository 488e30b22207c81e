"""The networks and inputs of the engine benchmarks, all seeded."""

import itertools

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

Workload = tuple[nn.Module, Tensor]
# The number of observations at which answers are compared.
N = 1e4


def mlp(*sizes: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    torch.manual_seed(0)
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(
        *[part for pair in pairs for part in (nn.Linear(*pair), activation())][:-1]
    )


def on_digits(*sizes: int, steps: int = 300) -> Workload:
    """A ReLU network after `steps` of full-batch Adam on scikit-learn's 1,797 digits."""
    images, labels = load_digits(return_X_y=True)
    net, X = mlp(*sizes), torch.tensor(images / 16, dtype=torch.float32)
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(X), torch.tensor(labels)).backward()
        optimiser.step()
    return net, X


def tall() -> Workload:
    return on_digits(64, 32, 24, 10)


def wide(inputs: int = 500) -> Workload:
    return mlp(784, 512, 512, 10), torch.rand(inputs, 784)


def convolutional() -> Workload:
    """LeNet-5, with 61,706 parameters."""
    torch.manual_seed(0)
    first = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*first, *second, *mlp(400, 120, 84, 10)), torch.rand(500, 1, 28, 28)


def box() -> tuple[nn.Module, Tensor, Tensor]:
    """A small network, its inputs, and 1,000 draws from [-1, 1]^58."""
    net = mlp(4, 8, 2, activation=nn.Tanh)
    return net, torch.randn(500, 4), 2 * torch.rand(1000, 58) - 1


def digits_convolutional(epochs: int = 15) -> Workload:
    """Conv 16, Conv 32, pool, 64, 10 (d = 38,282), trained on 1,500 of scikit-learn's digits."""
    images, labels = load_digits(return_X_y=True)
    X = torch.tensor(images[:1500] / 16, dtype=torch.float32).view(-1, 1, 8, 8)
    torch.manual_seed(0)
    first = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()]
    net = nn.Sequential(*first, nn.MaxPool2d(2), nn.Flatten(), *mlp(512, 64, 10))
    optimiser = torch.optim.Adam(net.parameters(), lr=3e-3)
    for _ in range(epochs):
        epoch(net, X, torch.tensor(labels), optimiser, batch=64)
    return net, X


def epoch(
    net: nn.Module, X: Tensor, y: Tensor, optimiser: torch.optim.Optimizer, batch: int
) -> None:
    for rows in torch.randperm(len(X)).split(batch):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(X[rows]), y[rows]).backward()
        optimiser.step()

"""Small models whose complexity is known."""

import math

import torch

import fisherscope as fs

UNIT = fs.Box(0, 1)
ORDERED = fs.Box(0, 1, where=lambda theta: theta[0] < theta[1])
SIMPLEX = fs.Box(0, 1, where=lambda theta: theta.sum() < 1)


def coins(theta):
    """One coin for each parameter; an input says which is tossed."""
    return fs.FunctionModel(lambda theta, coin: theta[coin], theta)


def die(categories):
    """All but the last probability are the parameters, so the domain is `SIMPLEX`."""
    start = [1 / categories] * (categories - 1)
    return fs.FunctionModel(lambda theta: torch.cat([theta, 1 - theta.sum(0, keepdim=True)]), start)


def stick_breaking_die(categories):
    """The same distributions, from parameters that fill the unit box."""

    def probabilities(theta):
        one = torch.ones_like(theta[:1])
        return torch.cat([theta, one]) * torch.cat([one, (1 - theta).cumprod(0)])

    return fs.FunctionModel(probabilities, [0.5] * (categories - 1))


def log_die_volume(categories):
    """Dirichlet's integral."""
    return categories / 2 * math.log(math.pi) - math.lgamma(categories / 2)


def source_monitoring():
    """Wu, Myung and Batchelder (2010). An input is 0 or 1 for a source, or 2 for a new item."""

    def answers(theta, item):
        first, second, d, b, g = theta
        rows = []
        for source, detected in enumerate((first, second)):
            unsure = (1 - detected) * b + detected * (1 - d)
            a, other = unsure * g + (source == 0) * detected * d, unsure * (1 - g)
            other = other + (source == 1) * detected * d
            rows.append(torch.stack([a, other, (1 - detected) * (1 - b)]))
        rows.append(torch.stack([b * g, b * (1 - g), 1 - b]))
        return torch.stack(rows)[item]

    items = torch.tensor([0] * 250 + [1] * 250 + [2] * 500)
    return fs.FunctionModel(answers, [0.3, 0.6, 0.5, 0.5, 0.5]), items


def line(d):
    return fs.FunctionModel(lambda theta, x: x @ theta, [0.0] * d)

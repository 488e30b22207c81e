"""Rules (11) and (12) on a Boltzmann machine small enough to enumerate."""

import itertools

import numpy as np
import pytest
import torch

import fisherscope as fs

STATES = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=3)), dtype=torch.float64)
# A third-order interaction puts the target outside the family.
TARGET = (STATES @ torch.tensor([0.6, -0.3, 0.2]).double() + 0.7 * STATES.prod(1)).softmax(0)
START = [0.2, -0.1, 0.4, 0.3, 0.0, -0.5]


def energy(theta, x):
    return -x @ theta[:3] - (x * x.roll(1, 1)) @ theta[3:]


def step(machine, delta, count, random, runs=20):
    def draw(probabilities):
        return random.choice(8, count, p=probabilities.detach().numpy())

    own = draw((-machine(STATES)).softmax(0))
    if delta == 1:
        return fs.boltzmann_rule(machine, STATES[draw(TARGET)], STATES[own], runs=runs)
    return fs.reinforcement_rule(machine, TARGET[own].log() + 17, STATES[own], runs=runs)


def exact_direction(machine, delta):
    divergence = fs.divergence(TARGET, (-machine(STATES)).softmax(0), delta)
    return -torch.autograd.grad(divergence, machine.theta)[0]


@pytest.mark.parametrize("delta", [0, 1])
def test_rules_average_to_the_exact_gradient_with_honest_errors(delta):
    machine, random = fs.FunctionModel(energy, START), np.random.default_rng(0)
    steps = [step(machine, delta, 2000, random) for _ in range(30)]
    directions = torch.stack([s.direction["theta"] for s in steps])
    errors = torch.stack([s.standard_error["theta"] for s in steps])
    scores = (directions - exact_direction(machine, delta)) / errors
    assert scores.mean(0).abs().max() < 3 / 30**0.5
    assert 0.8 < scores.std() < 1.25
    assert machine.theta.grad is None
    assert "theta" in repr(steps[0])


def test_the_reinforcement_rule_is_unbiased_even_for_two_samples():
    machine = fs.FunctionModel(lambda theta, x: energy(theta, x) + 5 * theta[0], START)
    q = (-machine(STATES)).softmax(0).detach()
    mean = sum(
        2
        * q[i]
        * q[j]
        * fs.reinforcement_rule(machine, TARGET[[i, j]].log(), STATES[[i, j]]).direction["theta"]
        for i, j in itertools.combinations(range(8), 2)
    )
    torch.testing.assert_close(mean, exact_direction(machine, 0))


def test_each_rule_trains_the_machine_to_its_own_projection():
    posterior = fs.Ensemble(TARGET[None], draw_axis=0)
    whole = fs.FunctionModel(lambda theta: -energy(theta, STATES), START)
    best = [fs.project(posterior, whole, delta=d, family="categorical").model.theta for d in (0, 1)]
    assert (best[0] - best[1]).abs().max() > 0.15
    for delta in (0, 1):
        machine, random, visited = fs.FunctionModel(energy, START), np.random.default_rng(1), []
        for _ in range(200):
            machine.theta.data += (
                0.8 * step(machine, delta, 1000, random, runs=1).direction["theta"]
            )
            visited.append(machine.theta.detach().clone())
        assert (torch.stack(visited[130:]).mean(0) - best[delta]).abs().max() < 0.04


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: fs.boltzmann_rule(energy, STATES, STATES), "FunctionModel"),
        (lambda m: fs.boltzmann_rule(m, STATES * np.nan, STATES), "data has a NaN"),
        (lambda m: fs.boltzmann_rule(m, STATES, STATES[:, :2]), "failed on these inputs"),
        (lambda m: fs.boltzmann_rule(torch.nn.Linear(3, 2), STATES, STATES), "one energy"),
        (lambda m: fs.reinforcement_rule(m, [0], STATES[:1]), "two samples"),
        (lambda m: fs.reinforcement_rule(m, [0, -np.inf], STATES[:2]), "infinity"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        call(fs.FunctionModel(energy, START))

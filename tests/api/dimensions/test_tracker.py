import copy
import json
import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Sampler, TensorDataset

import fisherscope as fs
from fisherscope.execution.random_state import random_state_kept
from tests.fisher.oracle import dimension, mlp, normal, oracle

X, Y = normal(24, 3).float(), torch.arange(24) % 3
OPTIONS = {"n": 1e3, "family": "categorical"}


class Augmented(Dataset):
    """Draws from every global generator, and from one of its own."""

    def __init__(self):
        self.inputs, self.own = X, np.random.default_rng(0)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + self.own.random()  # noqa: NPY002
        return self.inputs[index] + 0.1 * noise * torch.randn(3), Y[index]


class ByEpoch(Sampler):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(np.random.default_rng(self.epoch).permutation(24).tolist())


class Noisy(nn.Module):
    def forward(self, x):
        # As layer drop does, it draws in eval mode too.
        noise = random.random() + np.random.rand() + torch.rand(())  # noqa: NPY002
        return x + 0.01 * noise * self.training


LOADERS = {
    "shuffled": lambda: DataLoader(TensorDataset(X, Y), 6, shuffle=True),
    "own generator": lambda: DataLoader(
        TensorDataset(X, Y), 6, shuffle=True, generator=torch.Generator().manual_seed(1)
    ),
    "augmented": lambda: DataLoader(Augmented(), 6, shuffle=True),
    "counting sampler": lambda: DataLoader(TensorDataset(X, Y), 6, sampler=ByEpoch()),
    "persistent workers": lambda: DataLoader(
        Augmented(), 6, shuffle=True, num_workers=1, persistent_workers=True
    ),
}


def train(make_loader, tracked):
    with random_state_kept(0):
        layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(), Noisy()
        net, loader = nn.Sequential(*layers, nn.Linear(4, 3)), make_loader()
        optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
        tracker = fs.Tracker(net, loader, every=3, **OPTIONS) if tracked else None
        for _ in range(2):
            for x, y in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(net(x), y)
                # The hardest place: inside an epoch, with a graph that has yet to be used.
                if tracker is not None:
                    tracker.step()
                loss.backward()
                optimizer.step()
    return net, tracker


@pytest.mark.parametrize("name", LOADERS)
def test_training_ends_with_the_same_bits_as_without_the_tracker(name):
    (plain, _), (net, tracker) = train(LOADERS[name], False), train(LOADERS[name], True)
    assert tracker.steps == (0, 3, 6)
    assert all(part.training for part in net.modules())
    torch.testing.assert_close(net.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_each_record_is_the_oracles_value_at_that_step():
    net = mlp(3, 4, 3)
    tracker, expected = fs.Tracker(net, iter(X.split(5)), every=2, initial=False, **OPTIONS), {}
    for step in range(1, 6):
        net[0].weight.data *= 1.5
        expected[step] = dimension(oracle(net, X, "categorical"), 1e3)
        assert (tracker.step() is None) == bool(step % 2)
    tracker.record()
    records = json.loads(tracker.to_json())["records"]
    assert {r["step"]: r["value"] for r in records} == pytest.approx(
        {step: expected[step] for step in (2, 4, 5)}
    )
    assert f"{expected[5]:.4g}" in repr(tracker)
    np.testing.assert_allclose(
        tracker.plot().axes[0].lines[0].get_xydata(), [[s, expected[s]] for s in (2, 4, 5)]
    )


@pytest.mark.parametrize("name", ["augmented", "counting sampler"])
def test_every_record_sees_the_same_rows(name):
    loader, net = LOADERS[name](), mlp(3, 4, 3)
    tracker = fs.Tracker(net, loader, every=1, params=net[0].parameters(), **OPTIONS)
    list(loader)
    assert tracker.step().value == tracker.results[0].value


def test_bounds_at_several_n_are_shown():
    tracker = fs.Tracker(mlp(3, 4, 3), X, every=1, n=[1e2, 1e4], family="categorical", max_rank=3)
    result = tracker.step()
    assert tracker.to_dict()["records"][1]["upper"] == result.upper.tolist()
    assert repr(tracker).count("bounds  ") == 4
    assert len(tracker.plot().axes[0].collections) == 4


def test_diverged_weights_are_reported_and_do_not_end_the_run():
    net = mlp(3, 4, 3)
    tracker, weights = fs.Tracker(net, X, every=1, **OPTIONS), copy.deepcopy(net.state_dict())
    net[0].weight.data.fill_(torch.nan)
    assert tracker.step() is None
    net.load_state_dict(weights)
    tracker.step()
    assert tracker.steps == (0, 2)
    assert "At step 1: Not measured. The model's outputs are NaN" in tracker.warnings[-1]


def test_a_warning_whose_figures_change_is_given_once():
    net = mlp(4, 30, 3)
    tracker = fs.Tracker(net, normal(10, 4), every=1, n=1e3, family="categorical", max_rank=2)
    for _ in range(4):
        with torch.no_grad():
            net[0].weight.mul_(2)
        tracker.step()
    each = [next(w for w in r.warnings if "uninformative" in w) for r in tracker.results]
    assert len(set(each)) == 5
    assert [warning for warning in tracker.warnings if "uninformative" in warning] == [
        f"At 5 steps from 0 to 4, with the figures of the last: {each[-1]}"
    ]


def test_a_dataset_that_cannot_be_copied_is_read_with_a_warning():
    data = TensorDataset(X, Y)
    data.lock, net = threading.Lock(), mlp(3, 4, 3)
    tracker = fs.Tracker(net, DataLoader(data, 6), **OPTIONS)
    assert tracker.results[0].value == pytest.approx(dimension(oracle(net, X, "categorical"), 1e3))
    assert "cannot be copied" in tracker.warnings[0]


def test_a_tracker_with_no_records_prints_and_refuses_to_plot():
    tracker = fs.Tracker(mlp(3, 4, 3), X, initial=False, **OPTIONS)
    assert tracker.to_dict()["records"] == []
    assert "No records yet" in repr(tracker)
    with pytest.raises(fs.FisherscopeError, match="no records"):
        tracker.plot()


@pytest.mark.parametrize(
    "options",
    [
        *({"every": every} for every in (0, -1, 2.5, "3", None, True, float("nan"))),
        {"initial": "no"},
        {"checkpoint": "folder"},
        {"famly": "gaussian"},
        {"n": 2},
        {"params": "nothing"},
    ],
    ids=str,
)
def test_bad_options_are_refused_before_training(options):
    with pytest.raises(fs.FisherscopeError):
        fs.Tracker(mlp(3, 4, 3), X, **OPTIONS | options)

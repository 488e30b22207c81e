"""Layers and groups on the whole model's scale, against blocks of a plain Fisher matrix."""

import math

import numpy as np
import pytest
import torch
from matplotlib import pyplot

import fisherscope as fs
from tests.dimension.small_models import classifier_fisher, dimension_of, inputs, network
from tests.fisher.large import language

NET, N = network(3, 4, 4, 3), 1e4
NAMES = np.array([name for name, p in NET.named_parameters() for _ in range(p.numel())])
KAPPA = N / (2 * math.pi)
GROUPINGS = {
    "modules": (True, {"0": "0.", "2": "2.", "4": "4."}),
    "apart": ({"ends": [NET[0], "4"]}, {"ends": ("0.", "4."), "2": "2."}),
    "kinds": (lambda name: "b" if "bias" in name else None, {
        "0": "0.w", "b": ("0.b", "2.b", "4.b"), "2": "2.w", "4": "4.w"}),
    "one": ({"all": "*"}, {"all": ""}),
}  # fmt: skip


def table(X, layers=True, **options):
    options |= {"n": N, "family": "categorical", "layers": layers}
    return fs.effective_dimension(NET, X, **options).layers()


def block_of(fisher, prefixes):
    chosen = np.array([name.startswith(prefixes) for name in NAMES])
    return fisher[np.ix_(chosen, chosen)]


def common(fisher, block):
    scaled = KAPPA * len(fisher) * block / fisher.trace()
    value = np.linalg.slogdet(np.eye(len(block)) + scaled)[1] / math.log(KAPPA)
    return value, (np.linalg.eigvalsh(scaled) >= 1).sum()


@pytest.mark.parametrize("count", [6, 40], ids=["Gram side", "Fisher side"])
@pytest.mark.parametrize(("layers", "members"), GROUPINGS.values(), ids=GROUPINGS)
def test_each_group_is_its_block_of_the_whole_normalised_matrix(layers, members, count):
    X = inputs(count, 3)
    found, fisher = table(X, layers), classifier_fisher(NET, X)
    assert [layer.name for layer in found.layers] == list(members)
    assert found.whole.value == pytest.approx(dimension_of(fisher, N), rel=1e-9)
    for layer, prefixes in zip(found.layers, members.values(), strict=True):
        block = block_of(fisher, prefixes)
        value, resolved = common(fisher, block)
        assert (layer.d, layer.common_resolved) == (len(block), resolved)
        assert layer.common == pytest.approx(value, rel=1e-9)
        assert layer.share == pytest.approx(value / dimension_of(fisher, N), rel=1e-9)
        assert layer.value == pytest.approx(dimension_of(block, N), rel=1e-9)
    assert sum(layer.share for layer in found.layers) >= 1 - 1e-12


def test_a_faint_layer_scores_low_although_its_own_scale_hides_that():
    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.faint = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)

        def forward(self, x):
            return self.loud(x) + 1e-4 * self.faint(x.square())

    result = fs.effective_dimension(Two(), inputs(50, 3), n=N, family="gaussian", layers=True)
    loud, faint = result.layers().layers
    assert (faint.resolved, faint.common_resolved, loud.common_resolved) == (4, 0, 4)
    assert faint.share < 1e-3 < 0.999 < loud.share <= 1


def test_bounds_on_the_common_scale_hold_the_truth():
    X, (layers, members) = inputs(40, 3), GROUPINGS["apart"]
    fisher = classifier_fisher(NET, X)
    for layer, prefixes in zip(table(X, layers, max_rank=8).layers, members.values(), strict=True):
        value, resolved = common(fisher, block_of(fisher, prefixes))
        assert layer.kind == "bounds"
        assert layer.common_lower <= value <= layer.common_upper
        assert layer.common_resolved <= resolved
        assert 0 < layer.share <= value / dimension_of(fisher, N)


def test_the_layers_of_a_language_model_get_intervals_over_the_whole_vocabulary():
    model, X, block = language.model(), language.texts(2, 4), language.fisher(count=2, length=4)
    model.unused, block = torch.nn.Linear(1, 1), block.numpy()
    options = {"n": 100, "params": [language.PARAMS, "unused"], "max_rank": 20, "tolerance": 0.2}
    found = fs.effective_dimension(model, X, layers=True, **options).layers()
    attention, unused = found.layers
    # The unused parameters add to d, and so raise the common scale by a little.
    kappa, d = 100 / (2 * math.pi), len(block) + 2
    truth = np.linalg.slogdet(np.eye(d - 2) + kappa * d * block / block.trace())[1]
    assert attention.kind == found.whole.kind == "interval"
    assert attention.common_lower <= truth / math.log(kappa) <= attention.common_upper
    assert attention.lower <= dimension_of(block, 100) <= attention.upper
    assert attention.common_upper < 2 * attention.common_lower
    assert (unused.common, unused.kind) == (0, "exact")


def test_a_circuit_is_grouped_by_its_weights_names():
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit"))
    def circuit(weights):
        for wire in range(3):
            qml.RY((wire + 1) * weights[wire], wire)
        return qml.probs(range(3))

    # F = diag(1, 4, 9), so the groups share no direction.
    arguments, groups = (qml.numpy.array([0.3, 0.4, 0.5]),), {"outer": ["weights[0]", "weights[2]"]}
    outer, rest = fs.effective_dimension(circuit, arguments, n=N, layers=groups).layers().layers
    expected = np.log1p(KAPPA * 3 * np.array([1, 4, 9]) / 14) / math.log(KAPPA)
    assert [outer.common, rest.common] == pytest.approx([expected[::2].sum(), expected[1]])
    assert outer.share + rest.share == pytest.approx(1)


def test_groups_are_saved_and_a_checkpoint_of_others_is_refused(tmp_path):
    X, options = inputs(6, 3), {"family": "categorical", "checkpoint": tmp_path / "job"}
    spectrum = fs.fisher_spectrum(NET, X, layers={"g": ["0", "2"]}, **options)
    spectrum.save(tmp_path / "file")
    assert fs.load(tmp_path / "file").layers(N).to_json() == spectrum.layers(N).to_json()
    with pytest.raises(fs.FisherscopeError, match="differs in its layers"):
        fs.fisher_spectrum(NET, X, layers={"g": ["0", "4"]}, **options)


def test_a_tracker_records_each_group():
    net, X = network(3, 4, 4, 3), inputs(20, 3)
    options = {"n": N, "family": "categorical"}
    tracker = fs.Tracker(net, X, every=1, layers={"first": net[0].parameters()}, **options)
    with torch.no_grad():
        net[4].weight.mul_(0.01)
    tracker.step()
    fisher = classifier_fisher(net, X)
    before, after = (found.layers[0] for found in tracker.layers)
    assert after.common == pytest.approx(common(fisher, block_of(fisher, "0."))[0], rel=1e-9)
    assert after.share < before.share / 5
    assert tracker.to_dict()["records"][1]["layers"][0]["share"] == after.share
    assert f"{after.common:.4g}" in repr(tracker)
    figure = tracker.plot()
    pyplot.close(figure)
    assert list(figure.axes[2].lines[0].get_ydata()) == [before.common, after.common]
    assert fs.Tracker(net, X, **options).layers == ()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layers": {"a": "0", "b": "bias"}}, "0.bias is in both 'a' and 'b'"),
        ({"layers": {"a": "nowhere"}}, "in layers= matches no parameter"),
        ({"layers": {"a": "0"}, "params": "2"}, "holds no parameter that is measured"),
        ({"layers": lambda name: name.split(".")[5]}, "function in layers= failed"),
        ({"layers": NET[0]}, "use params="),
        ({"layers": {}}, "a dict from each group's name"),
        ({"layers": False}, "layers=True"),
    ],
)
def test_bad_groups_are_refused(options, words):
    with pytest.raises(fs.FisherscopeError, match=words):
        table(inputs(6, 3), **options)

"""A checkpoint serves the model that wrote it, and no edit of that model."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fisherscope as fs
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine
from fisherscope.io import checkpoint
from tests.io import released
from tests.io.released import JOBS, X

RELEASED = Path(released.__file__).parent
VALUES = json.loads((RELEASED / "values.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def copy_of(job, tmp_path):
    return shutil.copytree(RELEASED / job.__name__, tmp_path / "job")


@pytest.mark.parametrize("job", JOBS)
def test_a_released_checkpoint_refuses_an_edit_and_resumes_its_own_job(job, tmp_path, monkeypatch):
    folder = copy_of(job, tmp_path)
    before = contents(folder)
    with pytest.raises(fs.FisherscopeError, match="another job"):
        job(edit=0.01, checkpoint=folder)
    assert contents(folder) == before
    assert job(checkpoint=folder).value == pytest.approx(VALUES[job.__name__], rel=1e-9)
    assert contents(folder) | {"job.part": b""} == before | {"job.part": b""}

    # From now on its outputs are known, and no part is computed again.
    monkeypatch.setattr(checkpoint, "same_part", None)
    assert job(checkpoint=folder).value == pytest.approx(VALUES[job.__name__], rel=1e-9)
    with pytest.raises(fs.FisherscopeError, match="another job"):
        job(edit=0.01, checkpoint=folder)


def test_a_released_checkpoint_that_was_cut_short_is_completed(tmp_path):
    folder = copy_of(released.over_a_box, tmp_path)
    parts = sorted(folder.glob("*-*.part"))
    for part in parts:
        part.unlink()
        assert released.over_a_box(checkpoint=folder).value == pytest.approx(VALUES["over_a_box"])
    assert sorted(folder.glob("*-*.part")) == parts != []


def test_parts_that_an_edited_model_adds_do_not_vouch_for_the_released_ones(tmp_path):
    folder = copy_of(released.over_a_box, tmp_path)
    options = {"n": 1e4, "family": "bernoulli", "domain": fs.Box(-3, 3), "checkpoint": folder}
    for _ in range(2):
        fs.effective_dimension(released.line(1), X, method="quadrature", **options)
    with pytest.raises(fs.FisherscopeError, match="another job"):
        released.over_a_box(edit=1, checkpoint=folder)


def test_a_long_released_sum_is_trusted_by_its_hash_and_says_so(tmp_path, monkeypatch):
    each = Runner.each

    def no_part(self, stage, job, shared, parts):
        parts = list(parts)
        assert not (parts and isinstance(shared, Engine))
        return each(self, stage, job, shared, parts)

    monkeypatch.setattr(checkpoint, "_CHECKING_OPERATIONS", 0)
    monkeypatch.setattr(Runner, "each", no_part)
    result = released.of_a_module(checkpoint=copy_of(released.of_a_module, tmp_path))
    assert result.value == pytest.approx(VALUES["of_a_module"], rel=1e-9)
    assert any("earlier version" in warning for warning in result.warnings)


EDITS = {
    "slight": lambda t, x: t[0] + t[1] * x * 1.00001,
    "one input": lambda t, x: t[0] + t[1] * x.clamp(max=1.9),
    "half the parameters": lambda t, x: t[0] + t[1].abs() * x,
    "order": lambda t, x: t[1] + t[0] * x,
}
DOMAINS = [
    None,
    fs.Box(-3, 3),
    fs.Ball(1),
    fs.Draws([[0, 0]]),
    fs.Box(-1, 1, where=lambda t: t[0] > t[1]),
]


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_edits_that_keep_the_outputs_at_the_current_parameters_are_refused(domain, tmp_path):
    options = {"n": 100, "family": "bernoulli", "domain": domain, "checkpoint": tmp_path}
    options["tolerance"] = 0.2
    value = fs.effective_dimension(released.line(0), X, **options).value
    for function in EDITS.values():
        edited = fs.FunctionModel(function, torch.zeros(2).double())
        with pytest.raises(fs.FisherscopeError, match="another job"):
            fs.effective_dimension(edited, X, **options)
    rounded_otherwise = fs.FunctionModel(lambda t, x: (3 * t[0] + 3 * x * t[1]) / 3, [0.0, 0.0])
    assert fs.effective_dimension(rounded_otherwise.double(), X, **options).value == value


def test_a_model_that_fails_near_its_parameters_is_still_checkpointed(tmp_path):
    def coin(theta):
        return torch.distributions.Bernoulli(probs=theta, validate_args=True)

    model = fs.FunctionModel(coin, [0.9999])
    first, again = (fs.effective_dimension(model, n=100, checkpoint=tmp_path) for _ in range(2))
    assert first.to_json() == again.to_json()


def test_the_model_is_never_probed_outside_a_constraint(tmp_path):
    seen = []

    def logits(theta):
        if not torch._C._functorch.is_functorch_wrapped_tensor(theta):
            seen.append(bool(theta[0] < theta[1]))
        return theta

    box = fs.Box(0, 1, where=lambda theta: theta[0] < theta[1])
    model = fs.FunctionModel(logits, [0.1, 0.2])
    fs.effective_dimension(
        model, n=99, family="bernoulli", domain=box, budget=16, checkpoint=tmp_path
    )
    assert len(seen) > 30
    assert all(seen)


def test_an_edit_of_a_circuits_phases_is_refused(tmp_path):
    import pennylane as qml

    def measure(factor):
        @qml.qnode(qml.device("default.qubit"))
        def circuit(w):
            qml.RY(w[0], 0)
            qml.RZ(factor * w[1], 0)
            return qml.probs([0])

        weights = (qml.numpy.array([0.3, 0.0]),)
        return fs.effective_dimension(
            circuit, weights, n=1e4, family="quantum", checkpoint=tmp_path
        )

    assert measure(1).value == measure(1).value
    with pytest.raises(fs.FisherscopeError, match="edit of its code"):
        measure(2)


def test_an_edit_of_a_curve_or_of_its_points_is_refused(tmp_path):
    def measure(factor, x):
        curve = fs.CurveModel(lambda x, a, b: a + factor * b * x, [0, 0])
        return fs.effective_dimension(curve, x.numpy(), n=1e4, checkpoint=tmp_path)

    assert measure(1, X).value == measure(1, X).value
    for changed in [(2, X), (1, 2 * X)]:
        with pytest.raises(fs.FisherscopeError, match="another job"):
            measure(*changed)


@pytest.mark.parametrize(
    ("offset", "domain"), [(1e3, None), (0, fs.Draws([[1 + draw / 40, 0] for draw in range(40)]))]
)
def test_an_edit_is_seen_beside_a_constant_and_where_every_draw_is_zero(offset, domain, tmp_path):
    def measure(power):
        model = fs.FunctionModel(
            lambda p, t: offset + p[0] * t + p[1] * t**power, torch.tensor([1.0, 0.0])
        )
        options = {"n": 1e4, "family": "gaussian", "domain": domain, "checkpoint": tmp_path}
        return fs.effective_dimension(model, torch.linspace(0, 1, 20), **options).value

    assert measure(2) == measure(2)
    with pytest.raises(fs.FisherscopeError, match="edit of its code"):
        measure(3)

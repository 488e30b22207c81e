import sys

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import fisherscope as fs
from fisherscope.io.networks.factory import built, load_weights
from tests.fisher.oracle import seeded


def tied(seed):
    model = seeded(lambda: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2)), seed)
    model[2].weight = model[0].weight
    model[1].running_mean += seed
    return model


def separate(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("prefix", [None, "", "module.", "_orig_mod.module."])
def test_tied_and_wrapped_weights_are_loaded(tmp_path, prefix):
    path, trained, model = tmp_path / "w.safetensors", tied(1), tied(2)
    if prefix is None:
        save_model(trained, str(path))
    else:
        save_file({prefix + name: tensor for name, tensor in separate(trained).items()}, path)
    load_weights(model, path)
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"2.bias": None}, r"lacks 2\.bias"),
        ({"1.running_mean": None}, r"lacks 1\.running_mean"),
        ({"3.bias": torch.ones(2)}, r"holds 3\.bias"),
        ({"2.bias": torch.ones(3)}, r"size mismatch for 2\.bias"),
        ({"2.bias": torch.ones(2, dtype=torch.int8)}, "quantised"),
        ({"2.weight": torch.ones(2, 2)}, r"ties 0\.weight to 2\.weight"),
    ],
)
def test_weights_of_another_model_are_refused(tmp_path, changes, message):
    stored = {k: v for k, v in (separate(tied(1)) | changes).items() if v is not None}
    save_file(stored, tmp_path / "w.safetensors")
    with pytest.raises(fs.FisherscopeError, match=message):
        load_weights(tied(2), tmp_path / "w.safetensors")


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_pickled_weights_are_refused_under_any_name(tmp_path, name):
    torch.save(tied(1).state_dict(), tmp_path / name)
    with pytest.raises(fs.FisherscopeError, match="never opened"):
        load_weights(tied(2), tmp_path / name)


SCRIPT = """
from __future__ import annotations
import argparse, dataclasses, torch
from neighbouring_sizes import WIDTH
argparse.ArgumentParser().parse_args()
@dataclasses.dataclass
class Sizes:
    width: int = WIDTH
def make():
    return torch.nn.Linear(Sizes().width, 1)
ready = make()
if __name__ == "__main__":
    raise SystemExit("training")
"""


@pytest.mark.parametrize("name", ["make", "ready"])
def test_a_script_runs_as_an_import_and_leaves_the_interpreter_as_found(tmp_path, name):
    (tmp_path / "neighbouring_sizes.py").write_text("WIDTH = 3")
    (tmp_path / "net.py").write_text(SCRIPT)
    before = sys.path[:], sys.argv[:]
    with built(tmp_path / "net.py", name) as model:
        assert model.in_features == 3
    assert (sys.path, sys.argv) == before
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".py", ".py"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("def make(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "defines no function"),
        ("def maker(): pass", "Did you mean 'maker'"),
        ("def make(width): pass", "width"),
        ("def make(): return 1", "Return a torch module"),
    ],
)
def test_a_script_that_gives_no_module_is_refused(tmp_path, script, message):
    (tmp_path / "net.py").write_text(script)
    with pytest.raises(fs.FisherscopeError, match=message), built(tmp_path / "net.py", "make"):
        pass

"""The public surface, one line for each signature, attribute, flag and JSON field.

`python -m tests.product.surface` rewrites surface.json.
"""

import dataclasses
import inspect
import io
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cyclopts import App

import fisherscope as fs
from fisherscope.cli.main import _COMMANDS, main
from fisherscope.cli.main import app as command_line

PINNED = Path(__file__).with_name("surface.json")
MODULES = {"fs": fs, **{f"fs.{m}": getattr(fs, m) for m in ("families", "posteriors", "qiskit")}}

# The keys of these JSON objects are the user's own names.
_KEYED = {
    "models",
    "classes",
    "dropped",
    "left_out",
    "weights",
    "direction",
    "value",
    "parameters",
    "optimum",
    "shares",
}
_FACTORY = "import torch\ndef make():\n    return torch.nn.Linear(2, 3)\n"
# The demo is a report on fixed data, and too slow to run here.
_RUNS = {
    "report": "report table.csv --target y --models linear",
    "dimension": "dimension net.py:make x.npy --family categorical --layers",
    "estimate": "estimate p.npy --draw-axis 0",
}


def exported():
    """Return every public function and class by its full name."""
    return {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in MODULES.items()
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }


def flags(command):
    """Return each of a command's flags and positional arguments, with its default."""
    app = App(default_command=command_line[command].default_command)
    return {
        name: argument.field_info.default
        for argument in app.assemble_argument_collection()
        for name in argument.names
    }


def results():
    """Return one of each kind of result, from the smallest calls that fill every field."""
    net, X, box = torch.nn.Linear(2, 2), torch.eye(2), fs.Box(0, 1)
    coin, options = fs.FunctionModel(lambda t: t, [0.5]), {"n": 100, "family": "categorical"}
    chance, prior = {"family": "probabilities", "domain": box}, fs.posteriors.Dirichlet([1, 2])
    spectrum = fs.fisher_spectrum(net, X, layers=True, **options)
    energy = fs.FunctionModel(lambda theta, x: theta * x, [0.0])
    return [
        spectrum,
        spectrum.effective_dimension(100),
        spectrum.layers(100),
        (operator := fs.fisher_operator(net, X, family="categorical")),
        operator.eigenpairs(1),
        fs.compare({"a": net}, X, **options),
        fs.Tracker(net, X, **options),
        fs.exact_complexity(coin, n=2, **chance),
        fs.description_length({"a": coin}, y=[0, 1], exact=True, **chance),
        fs.evidence(net, X, [0, 1], family="categorical", prior_precision=1),
        fs.delta_estimate(prior, 0.5),
        fs.delta_estimate(fs.posteriors.GaussianMean(0, 1, 1), 0.5),
        fs.generalization_error(prior, None, 0.5),
        fs.project(prior, "constant", delta=0.5),
        fs.risk({"a": 1}, prior, n=2, delta=0.5),
        fs.boltzmann_rule(energy, [0, 1], [1, 1]),
        fs.identify(fs.CurveModel(lambda x, a, b: a * b * x, [1, 2]), [1, 2], [1, 3]),
        fs.design(fs.CurveModel(lambda x, a: a * x, [1]), [1, 2], count=1, sd=1),
        fs.report(_table(), "y", models=["linear"]),
    ]


def records(values):
    """Return one instance of each of our classes that public attributes lead to from `values`."""
    found = {}
    for value in values:
        ours = type(value).__module__.startswith("fisherscope.")
        if ours and isinstance(value, Sequence) and not isinstance(value, tuple):
            found = records(value) | found
        elif ours:
            found.setdefault(type(value), value)
            parts = [getattr(value, name) for name in _members(type(value), value)]
            found = records(parts) | found
        if isinstance(value, Mapping | tuple):
            found = records(value.values() if isinstance(value, Mapping) else value) | found
    return found


def describe():
    """Return the surface as sorted lines, by section."""
    made, python, fields = results(), set(), set()
    examples = {type(example): example for example in _examples()}
    for name, value in exported().items():
        python |= _signature(name, value)
        if inspect.isclass(value):
            python |= _class(name, value, examples.get(value))
    for kind, record in records(made).items():
        if kind not in exported().values():
            python |= _class(kind.__name__, kind, record)
    for result in (each for each in made if hasattr(each, "to_dict")):
        fields |= _paths(type(result).__name__, result.to_dict())
    for command, output in _outputs().items():
        fields |= _paths(f"fisherscope {command} --json", output)
    commands = {
        f"fisherscope {command} {flag}{_default(default)}"
        for command in _COMMANDS
        for flag, default in flags(command).items()
    }
    return {"python": sorted(python), "commands": sorted(commands), "json": sorted(fields)}


def _examples():
    """Instances of the public classes, for the attributes that their constructors set."""
    line, posteriors = fs.FunctionModel(lambda theta, x: theta * x, [1.0]), fs.posteriors
    return [
        *(line, fs.Box(0, 1), fs.Ball(1), fs.Draws([[0]]), fs.DeltaLoss(1)),
        *(fs.Ensemble([[1, 0]], draw_axis=0), fs.families.Gaussian()),
        *(posteriors.Dirichlet([1, 1]), posteriors.GaussianMean(0, 1, 1)),
        *(posteriors.NormalGamma(0, 1, 1, 1), posteriors.GammaPoisson(1, 1)),
        posteriors.LinearRegression([0], 1, 1),
        posteriors.Sampled(
            line,
            [1],
            [1],
            prior_precision=1,
            family=fs.families.Gaussian(),
            chains=1,
            max_evaluations=100,
        ),
        posteriors.Laplace(line, torch.ones(2), prior_precision=1, family=fs.families.Gaussian()),
    ]


def _members(kind, instance):
    own = (base for base in kind.__mro__ if base.__module__.startswith("fisherscope."))
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    state = getattr(instance, "__dict__", {})
    # A module's parameters and buffers, and a conjugate prior's values, are served on demand.
    names |= {
        *state,
        *(n for k in ("_parameters", "_buffers", "_values") for n in state.get(k, ())),
    }
    if isinstance(instance, torch.nn.Module):
        names -= set(vars(torch.nn.Module()))
    return sorted(name for name in names if not name.startswith("_"))


def _class(name, kind, instance):
    lines = set()
    for member in _members(kind, instance):
        value, full = getattr(kind, member, None), f"{name}.{member}"
        lines |= _signature(full, value) if inspect.isroutine(value) else {full}
    return lines


def _signature(name, function):
    """One line an argument, so that a new option is an addition and not a change."""
    if inspect.isclass(function):
        function = function.__init__
    lines = {f"{name}()"}
    parameters = inspect.signature(function).parameters if inspect.isroutine(function) else {}
    if not getattr(function, "__module__", "").startswith("fisherscope."):
        return lines
    for position, each in enumerate(p for p in parameters.values() if p.name != "self"):
        place = f" {position}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        lines.add(f"{name}({each.name}{_default(each.default)}) {each.kind.description}{place}")
    return lines


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    return f"={str(value) if isinstance(value, Path) else value!r}"


def _paths(path, value):
    if isinstance(value, list):
        return set().union(*(_paths(f"{path}[]", x) for x in value if isinstance(x, dict))) | {path}
    if not isinstance(value, dict):
        return {path}
    keyed = path.rpartition(".")[2] in _KEYED or path in (
        "Risk.standard_error",
        "Step.standard_error",
    )
    return {path}.union(*(_paths(f"{path}.{'*' if keyed else k}", v) for k, v in value.items()))


def _table():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 40))
    return pd.DataFrame({"a": a, "b": b, "twice_b": 2 * b, "y": a + noise})


def _outputs():
    outputs = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _table().to_csv("table.csv", index=False)
        Path("net.py").write_text(_FACTORY)
        np.save("x.npy", np.random.default_rng(0).normal(size=(8, 2)).astype("float32"))
        np.save("p.npy", np.array([[0.5, 0.5], [0.9, 0.1]]))
        for command, line in _RUNS.items():
            with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
                status = main([*line.split(), "--json"])
            assert status == 0, err.getvalue()
            outputs[command] = json.loads(out.getvalue())
    return outputs


if __name__ == "__main__":
    PINNED.write_text(json.dumps(describe(), indent=1) + "\n")

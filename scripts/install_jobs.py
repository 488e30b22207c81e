"""Small real jobs with known answers, which check_install.py runs inside each environment."""

import io
import json
import math
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.testing import assert_allclose

import fisherscope as fs
from fisherscope.cli.main import main

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 2))
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X @ [2, -1] + RANDOM.normal(size=200)})
N = 1000


def commands() -> None:
    """The installed command, as the README first uses it."""
    program = Path(sysconfig.get_path("scripts"), "fisherscope")
    TABLE.to_csv("table.csv", index=False)
    for arguments in ("demo", "report table.csv --target y --html report.html"):
        done = subprocess.run([program, *arguments.split()], stdout=subprocess.PIPE, check=True)
        assert b"linear" in done.stdout, done.stdout
    assert Path("fisherscope-demo.png").read_bytes().startswith(b"\x89PNG")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("</html>", "linear", "data:image/")), page[:500]


def readme() -> None:
    """The README's examples, with nothing but the wheel installed."""
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, flags=re.M | re.S)
    assert len(examples) == 3, examples
    with redirect_stdout(io.StringIO()) as output:
        exec("\n".join(examples), {})
    assert "b * c" in output.getvalue(), output.getvalue()


def refusals() -> None:
    """Without its extra, each feature names the command that installs it.

    JAX, lmfit and statsmodels have no such case: only their own objects lead to their adapters.
    """
    Path("fit.nc").write_bytes(b"\x89HDF\r\n\x1a\n")
    Path("table.parquet").write_bytes(b"PAR1\0\0\0\0PAR1")
    Path("texts.txt").write_text("a text\n")
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    attempts: dict[str, Callable[[], object]] = {
        "arviz": lambda: _command("estimate fit.nc"),
        "cluster": lambda: _of_a_line(client=object()),
        "huggingface": lambda: _command("dimension model texts.txt"),
        "parquet": lambda: _command("report table.parquet --target y"),
        "pennylane": lambda: import_module("fisherscope.adapters.pennylane"),
        "qiskit": lambda: import_module("fisherscope.qiskit"),
    }
    for extra, attempt in attempts.items():
        try:
            message = f"{extra} was not needed: {attempt()}"
        except fs.FisherscopeError as error:
            message = str(error)
        assert f'pip install "fisherscope[{extra}]"' in message, message


def arviz() -> None:
    import xarray

    draws = RANDOM.dirichlet([2, 3, 4], (2, 20))
    posterior = xarray.Dataset({"p": (("chain", "draw", "outcome"), draws)})
    xarray.DataTree.from_dict({"posterior": posterior}).to_netcdf("fit.nc", engine="h5netcdf")
    assert_allclose(_command("estimate fit.nc --delta 1")["distribution"], draws.mean((0, 1)))


def cluster() -> None:
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, **loopback) as client:
        assert_allclose(_of_a_line(client=client), _dimension(X.T @ X))


def huggingface() -> None:
    import peft
    import transformers

    sizes = {"n_embd": 4, "n_layer": 1, "n_head": 2, "n_positions": 8, "vocab_size": 7}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=1, fan_in_fan_out=True, init_lora_weights=False)
    model = peft.get_peft_model(transformers.GPT2LMHeadModel.from_pretrained("base"), lora)
    model.save_pretrained("adapter")
    tokens = RANDOM.integers(7, size=(5, 6))
    np.savez("tokens.npz", input_ids=tokens)
    found = _command(f"dimension adapter tokens.npz --n {N}")
    direct = fs.effective_dimension(model, {"input_ids": torch.from_numpy(tokens)}, n=N)
    assert found["d"] == 4 + 12
    assert_allclose(found["value"], direct.value, rtol=1e-4)


def jax() -> None:
    import jax.numpy as jnp

    plane = fs.CurveModel(lambda x, a, b: jnp.dot(jnp.array([a, b]), x), [2.0, -1.0])
    assert_allclose(fs.effective_dimension(plane, X.T, n=N).value, _dimension(X.T @ X), rtol=1e-6)


def lmfit() -> None:
    from lmfit.models import LinearModel

    fit = LinearModel().fit(TABLE["y"].to_numpy(), x=X[:, 0])
    found = fs.identify(fit).parameters["slope"].standard_error
    assert_allclose(found, fit.params["slope"].stderr, rtol=1e-4)


def parquet() -> None:
    TABLE.to_parquet("table.parquet")
    found = _command("report table.parquet --target y --models linear")
    assert found["rows_used"] == len(TABLE), found


def pennylane() -> None:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit"))
    def circuit(x: Any, weights: Any) -> Any:
        for wire in range(2):
            qml.RY(x[wire] + weights[wire], wires=wire)
        return qml.probs(wires=[0, 1])

    # Each rotation, measured on its own qubit, carries one unit of information.
    result = fs.effective_dimension(circuit, (X, np.array([0.3, 0.7])), n=N)
    assert_allclose(result.value, _dimension(np.eye(2)))


def qiskit() -> None:
    from qiskit.circuit import ParameterVector, QuantumCircuit
    from qiskit_machine_learning.neural_networks import SamplerQNN

    from fisherscope.qiskit import EffectiveDimension

    x, weights, circuit = ParameterVector("x", 2), ParameterVector("w", 2), QuantumCircuit(2)
    for qubit in range(2):
        circuit.ry(x[qubit] + weights[qubit], qubit)
    qnn = SamplerQNN(circuit=circuit, input_params=x, weight_params=weights)
    found = EffectiveDimension(qnn, weight_samples=X[:3], input_samples=X[3:9])
    expected = _dimension(np.eye(2), N / (2 * math.pi * math.log(N)))
    assert_allclose(found.get_effective_dimension(N), expected)


def statsmodels() -> None:
    from statsmodels.api import OLS

    result = fs.effective_dimension(OLS(TABLE["y"], X).fit(), None, n=N)
    assert_allclose(result.value, _dimension(X.T @ X))


def _dimension(fisher: np.ndarray, resolution: float = N / (2 * math.pi)) -> float:
    """The definition, for a Fisher matrix that does not depend on the parameters."""
    values = np.linalg.eigvalsh(fisher)
    return np.log1p(resolution * values / values.mean()).sum() / math.log(resolution)


def _of_a_line(client: object) -> Any:
    line, inputs = torch.nn.Linear(2, 1, bias=False).double(), torch.from_numpy(X)
    return fs.effective_dimension(line, inputs, n=N, family="gaussian", client=client).value


def _command(arguments: str) -> Any:
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        status = main([*arguments.split(), "--json"])
    if status:
        raise fs.FisherscopeError(errors.getvalue())
    return json.loads(output.getvalue())


if __name__ == "__main__":
    assert Path(fs.__file__).is_relative_to(sys.prefix), f"{fs.__file__} is not the installed copy"
    globals()[sys.argv[1]]()

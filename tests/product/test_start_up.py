import subprocess
import sys

import pytest

OPTIONAL = {
    "matplotlib",
    "pandas",
    "sklearn",
    "transformers",
    "qiskit",
    "pennylane",
    "dask",
    "xarray",
}
HELP = "from fisherscope.cli.main import main; assert main({}) == 0"


def loaded_by(code):
    script = f"{code}\nimport sys; print(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "code",
    [
        "import fisherscope",
        HELP.format(["--help"]),
        "; ".join(
            HELP.format([name, "--help"]) for name in ("demo", "report", "dimension", "estimate")
        ),
    ],
    ids=["import", "help", "each command's help"],
)
def test_starting_loads_nothing_heavy(code):
    assert not loaded_by(code) & (OPTIONAL | {"torch"})


def test_measuring_loads_no_plotting_table_or_optional_library():
    call = "fs.effective_dimension(torch.nn.Linear(2, 2), torch.eye(2), n=99, family='gaussian')"
    assert not loaded_by(f"import torch, fisherscope as fs; print({call})") & OPTIONAL

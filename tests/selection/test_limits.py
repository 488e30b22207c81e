import numpy as np
import pandas as pd
import pytest

import fisherscope as fs
from fisherscope.execution import memory
from fisherscope.selection import preparation


def factors(columns, levels, classes, rows=3000):
    random = np.random.default_rng(0)
    sizes = {**{f"f{index}": levels for index in range(columns)}, "y": classes}
    return pd.DataFrame(
        {
            name: np.char.add("k", (random.permutation(rows) % size).astype(str))
            for name, size in sizes.items()
        }
    )


@pytest.mark.parametrize(
    ("shape", "models", "message"),
    [
        ((1, 3, 201), ["linear"], "201 classes, and the limit is 200"),
        ((12, 900, 2), ["linear"], "10,788 columns .* the limit is 10,000"),
        ((3, 500, 10), ["linear"], "13,482 parameters, and the limit is 10,000"),
        ((2, 40, 10), ["linear", "y ~ f0 * f1"], "14,400 parameters, and the limit is 10,000"),
        ((3, 500, 2), ["linear", "mlp:150"], "224,851 parameters, and the limit is 200,000"),
        ((1, 2, 2), ["mlp:30000"], "GB of memory"),
    ],
)
def test_too_large_a_job_is_refused_before_any_column_is_whitened(
    shape, models, message, monkeypatch
):
    monkeypatch.delattr(preparation, "build_design")
    monkeypatch.setattr(memory, "available_bytes", lambda: 2e9)
    with pytest.raises(fs.FisherscopeError, match=message):
        fs.report(factors(*shape), "y", models=models)

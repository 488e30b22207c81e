import re

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from fisherscope.io.tables import clean_table

RNG = np.random.default_rng(0)
HEAT = RNG.uniform(1, 40, 500).round(1)
SKEWED = RNG.lognormal(5, 1, 500).round()
RATINGS = RNG.integers(1, 6, 500).astype(float)


def advised(frame, **options):
    table = clean_table(frame.assign(y=np.resize(["a", "b"], len(frame))), target="y", **options)
    return re.findall(r"--missing=(\S+?)\.?(?: |$)", " ".join(table.warnings))


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (HEAT, ["-200"]),
        (HEAT - 20, ["-200", "888"]),
        (HEAT, ["997", "998", "999"]),
        (HEAT, ["1e+30"]),
        (HEAT, ["99999999"]),
        (HEAT + 60, ["0"]),
        (SKEWED, ["-200"]),
        (RATINGS, ["9"]),
        (RATINGS, ["-8", "77"]),
    ],
)
def test_a_repeated_far_outlier_is_named_and_the_advice_removes_it(values, codes):
    values = values.copy()
    values[: 8 * len(codes)] = np.repeat(np.array(codes, float), 8)
    frame = pd.DataFrame({"x": values})
    assert advised(frame) == codes
    assert advised(frame, missing=codes) == []


@pytest.mark.parametrize(
    "values",
    [
        SKEWED,
        RATINGS,
        np.tile(SKEWED, 5),
        np.append(HEAT, 500),
        np.resize([0, 1, 10, 100], 500),
        np.resize([0, 0, 0, 0, 0, 0, 0, 1], 500),
        np.resize([-1, 1], 500),
        np.resize([3, 4, 5, 6, 8], 500),
        np.where(RATINGS > 2, 0, SKEWED + 100),
        RNG.poisson(2, 500) - 1,
        np.where(RATINGS > 4, 1, HEAT / 400),
        np.log(np.where(RATINGS > 4, 1e-3, HEAT)),
    ],
    ids=range(12),
)
def test_tails_doses_and_true_zeros_are_no_codes(values):
    assert advised(pd.DataFrame({"x": values})) == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_complete_data_sets_draw_no_warning(name):
    assert advised(getattr(datasets, f"load_{name}")(as_frame=True).data) == []

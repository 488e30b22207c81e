"""Posteriors in ArviZ's layout, which is an xarray `DataTree` with a posterior group."""

import json

import numpy as np
import pytest
import xarray as xr

import fisherscope as fs
from fisherscope.cli.main import main

RANDOM = np.random.default_rng(0)
P, SIGMA = RANDOM.dirichlet([2, 3, 4], (2, 20, 5)), RANDOM.uniform(1, 2, (2, 20))
VARIABLES = {
    "p": (("row", "draw", "class", "chain"), P.transpose(2, 1, 3, 0)),
    "mu": (("chain", "draw", "row"), P[..., 0]),
    "theta": (("chain", "draw"), P[..., 0, 0]),
    "sigma": (("draw", "chain"), SIGMA.T),
    "stacked": (("sample",), SIGMA.ravel()),
}
TREE = xr.DataTree.from_dict({"posterior": xr.Dataset(VARIABLES), "prior": xr.Dataset()})


def test_dimensions_are_found_by_name():
    expected = fs.delta_estimate(fs.Ensemble(P, chain_axis=0, draw_axis=1), 0.5)
    for data in (TREE, TREE.posterior, TREE.posterior.to_dataset()):
        found = fs.delta_estimate(fs.Ensemble.from_arviz(data, "p"), 0.5)
        np.testing.assert_allclose(found.distribution, expected.distribution)
        np.testing.assert_allclose(found.standard_error, expected.standard_error)


def test_a_scalar_is_a_probability_of_success():
    found = fs.delta_estimate(fs.Ensemble.from_arviz(TREE, "theta"), 1)
    assert found.distribution[1] == pytest.approx(P[..., 0, 0].mean())


def test_a_named_sd_serves_every_input():
    found = fs.delta_estimate(fs.Ensemble.from_arviz(TREE, "mu", family="gaussian", sd="sigma"), 1)
    np.testing.assert_allclose(found.variance, (SIGMA**2).mean() + P[..., 0].var((0, 1)))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (TREE, {}, "Choose from: p, mu"),
        (TREE, {"variable": "thet"}, "Did you mean 'theta'"),
        (TREE, {"variable": "stacked"}, "unnamed"),
        (TREE, {"variable": "p", "group": "predictions"}, "Unknown group"),
        (TREE, {"variable": "theta", "family": "gaussian", "sd": "mu"}, "goes with those means"),
        (P, {"variable": "p"}, "not an ArviZ"),
    ],
)
def test_bad_input_is_named(data, options, cause):
    with pytest.raises(fs.FisherscopeError, match=cause):
        fs.Ensemble.from_arviz(data, **options)


def test_the_command_reads_netcdf_and_names_a_damaged_file(tmp_path, capsys):
    path = tmp_path / "fit.nc"
    TREE.to_netcdf(path, engine="h5netcdf")
    assert main(["estimate", str(path), "--variable", "p", "--delta", "1", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(printed["distribution"], P.mean((0, 1)))
    assert (printed["chains"], printed["draws"]) == (2, 40)
    path.write_bytes(path.read_bytes()[:900])
    assert main(["estimate", str(path), "--variable", "p"]) == 1
    assert "fit.nc: It is damaged" in capsys.readouterr().err


def test_divergences_among_the_draws_used_are_reported(tmp_path, capsys):
    labels, flags = {"chain": [0, 1], "draw": range(20)}, np.zeros((2, 20), bool)
    flags[0, :3] = flags[1, 15] = True
    posterior = xr.Dataset({"theta": VARIABLES["theta"]}, labels)
    statistics = xr.Dataset({"diverging": (("chain", "draw"), flags)}, labels)
    for kept, count in ((posterior, 4), (posterior.sel(draw=slice(10, None)), 1)):
        tree = xr.DataTree.from_dict({"posterior": kept, "sample_stats": statistics})
        found = fs.delta_estimate(fs.Ensemble.from_arviz(tree, "theta"), 1)
        assert f"{count} of its transitions diverged" in found.warnings[0]
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    assert main(["estimate", str(tmp_path / "fit.nc"), "--json"]) == 0
    assert "1 of its transitions diverged" in json.loads(capsys.readouterr().out)["warnings"][0]


def test_a_dimension_that_arviz_named_is_matched_by_its_length():
    means = (("chain", "draw", "mu_dim_0", "mu_dim_1"), P)
    spreads = (("chain", "draw", "sigma_dim_0"), np.tile([1.0, 2, 3], (2, 20, 1)))
    data = xr.Dataset({"mu": means, "sigma": spreads})
    found = fs.delta_estimate(fs.Ensemble.from_arviz(data, "mu", family="gaussian", sd="sigma"), 1)
    np.testing.assert_allclose(found.variance, np.square([1, 2, 3]) + P.var((0, 1)))

"""Spectra on disk: round trips, the file of version 1, and files that must be refused."""

import json
import math
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fisherscope as fs
from fisherscope.execution import memory
from fisherscope.io import sealed
from tests.dimension.known_integrals import rates
from tests.dimension.small_models import inputs, network

# Of Poisson counts with log rates θ, over Draws([[0, 0], [log 3, log 5]]).
VERSION_1 = Path(__file__).with_name("version_1.spectrum")
FORMAT = "fisherscope spectrum"


def of_a_network(**options):
    return fs.fisher_spectrum(network(3, 6, 3), inputs(40, 3), family="categorical", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: of_a_network(scale="abbas", gamma=0.5),
        lambda: of_a_network(max_rank=8, layers=True),
        lambda: of_a_network(domain=fs.Draws(inputs(3, 45)), layers=True),
        lambda: rates(2).spectrum(n=1e4),
        lambda: rates(5).spectrum(n=1e4, method="plain", budget=50),
        lambda: rates(12).spectrum(n=1e4, tolerance=0.1),
    ],
)
def test_a_loaded_spectrum_gives_the_same_results_to_the_last_bit(make, tmp_path):
    spectrum = make()
    spectrum.save(tmp_path / "résumé 1")
    loaded = fs.load(str(tmp_path / "résumé 1"))
    assert loaded.to_json() == spectrum.to_json()
    first, second = (each.effective_dimension([100, 1e4, 1e9]) for each in (spectrum, loaded))
    assert first.to_json() == second.to_json()
    if spectrum._sample.spectra.layers:
        assert loaded.layers(1e4).to_json() == spectrum.layers(1e4).to_json()
    assert os.listdir(tmp_path) == ["résumé 1"]


def assert_is_version_1(spectrum):
    kappa = 1000 / (2 * math.pi)
    first, second = (1 + 0.4 * kappa), math.sqrt((1 + 1.2 * kappa) * (1 + 2 * kappa))
    expected = 2 * math.log((first + second) / 2) / math.log(kappa)
    assert spectrum.effective_dimension(1000).value == pytest.approx(expected, rel=1e-12)


def test_the_file_of_version_1_still_loads():
    assert_is_version_1(fs.load(VERSION_1))


def test_any_safetensors_reader_gets_the_eigenvalues():
    eigenvalues = safetensors.numpy.load_file(VERSION_1)["eigenvalues"]
    np.testing.assert_allclose(eigenvalues, [[1, 1], [5, 3]])


def test_a_file_cut_off_anywhere_is_refused_by_name(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "cut.spectrum"
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(fs.FisherscopeError, match=r"cut\.spectrum is cut off"):
            fs.load(path)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_a_flipped_bit_is_refused_by_name_or_harmless(tmp_path, place, bit):
    damaged, path = bytearray(VERSION_1.read_bytes()), tmp_path / "flipped.spectrum"
    damaged[place % len(damaged)] ^= 1 << bit
    path.write_bytes(damaged)
    try:
        outcome = fs.load(path).to_json()
    except fs.FisherscopeError as error:
        outcome = str(error)
    assert "flipped.spectrum" in outcome or outcome == fs.load(VERSION_1).to_json()


def test_a_newer_file_is_refused_by_name(tmp_path):
    sealed.write_sealed(tmp_path / "next", FORMAT, 2, {}, {})
    with pytest.raises(fs.FisherscopeError, match=r"next has format version 2.*Upgrade"):
        fs.load(tmp_path / "next")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda arrays, words: arrays.pop("traces"),
        lambda arrays, words: arrays.update(traces=np.ones(3)),
        lambda arrays, words: arrays.update(eigenvalues=-arrays["eigenvalues"]),
        lambda arrays, words: arrays.update(replicates=np.array([0, 7])),
        lambda arrays, words: words["setting"].update(d="two"),
        lambda arrays, words: words["setting"].update(scale="metric"),
        lambda arrays, words: words.update(method="guess"),
    ],
)
def test_a_file_with_a_right_checksum_and_wrong_contents_is_refused(spoil, tmp_path):
    arrays, words = sealed.read_sealed(VERSION_1, FORMAT, 1, remedy="")
    spoil(arrays, words)
    sealed.write_sealed(tmp_path / "wrong", FORMAT, 1, arrays, words)
    with pytest.raises(fs.FisherscopeError, match="wrong is corrupt"):
        fs.load(tmp_path / "wrong")


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(np.zeros(20)))
    (tmp_path / "text").write_text(json.dumps(list(range(40))))
    safetensors.numpy.save_file({"weight": np.zeros(3)}, tmp_path / "weights")
    (tmp_path / "folder").mkdir()
    for name in ("pickled", "text", "weights", "folder", "missing"):
        with pytest.raises(fs.FisherscopeError, match=f"{name}.*(not a|no such)"):
            fs.load(tmp_path / name)
    with pytest.raises(fs.FisherscopeError, match="not a path"):
        fs.load(None)


def test_a_file_too_large_for_the_free_memory_is_refused(tmp_path, monkeypatch):
    sealed.write_sealed(tmp_path / "large", FORMAT, 1, {"eigenvalues": np.zeros(2**23)}, {})
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**25)
    with pytest.raises(fs.FisherscopeError, match=r"large needs about 0\.1 GB"):
        fs.load(tmp_path / "large")


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "kept"
    fs.load(VERSION_1).save(path)
    monkeypatch.setattr(sealed, "save_file", fill_the_disk)
    with pytest.raises(fs.FisherscopeError, match="No space"):
        of_a_network().save(path)
    assert_is_version_1(fs.load(path))
    assert os.listdir(tmp_path) == ["kept"]

"""Spectra on disk. docs/stored-format.md describes the file."""

import typing
from typing import Any

import numpy as np

from fisherscope.core.errors import FileError
from fisherscope.core.spectra import (
    DRAWS,
    METHODS,
    POINT,
    Sample,
    Setting,
    Spectra,
    from_arrays,
    to_arrays,
)
from fisherscope.dimension.formula import Scale
from fisherscope.io.sealed import as_path, read_sealed, write_sealed

_FORMAT, _VERSION = "fisherscope spectrum", 1
_REMEDY = "Copy it again, or compute the spectrum afresh."


def write_spectrum(path: Any, sample: Sample, setting: Setting) -> None:
    arrays, words = to_arrays(sample.spectra)
    arrays |= {
        "log_weights": sample.log_weights,
        "replicates": sample.replicates.astype(np.int64),
        "mean_traces": sample.mean_traces,
    }
    description = {
        "method": sample.method,
        "reach": sample.reach,
        "setting": vars(setting),
        **words,
    }
    write_sealed(as_path("path", path), _FORMAT, _VERSION, arrays, description)


def read_spectrum(path: Any) -> tuple[Sample, Setting]:
    path = as_path("path", path)
    arrays, words = read_sealed(path, _FORMAT, _VERSION, remedy=_REMEDY)
    # The checksum catches damage; these catch a file that another program wrote wrongly.
    try:
        setting = Setting(**words["setting"])
        sample = Sample(
            words["method"],
            from_arrays(arrays, words),
            arrays["log_weights"],
            arrays["replicates"],
            arrays["mean_traces"],
            float(words["reach"]),
        )
        _check_setting(setting)
        _check_sample(sample)
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(f"{path} is corrupt: it has no valid {error}. {_REMEDY}") from error
    return sample, setting


def _check_setting(setting: Setting) -> None:
    for name, kind in typing.get_type_hints(Setting).items():
        value = getattr(setting, name)
        _require(isinstance(value, kind | int if name in ("gamma", "tolerance") else kind), name)
    _require(min(setting.d, setting.observations, setting.rows, setting.max_rank) > 0, "sizes")
    Scale(setting.scale, setting.gamma)


def _check_sample(sample: Sample) -> None:
    draws, replicates = sample.replicates.size, sample.mean_traces.size
    _require(sample.method in METHODS and draws > 0, "method")
    _require(sample.method not in (POINT, DRAWS) or replicates == 1, "replicates")
    _check_spectra(sample.spectra, draws)
    _require(sample.replicates.dtype == np.int64 and sample.replicates.ndim == 1, "replicates")
    _require(np.array_equal(np.unique(sample.replicates), np.arange(replicates)), "replicates")
    _check_array(sample.mean_traces, (replicates,), "mean_traces")
    _check_array(np.abs(sample.log_weights), (draws,), "log_weights")


def _check_spectra(spectra: Spectra, draws: int) -> None:
    _require(all(isinstance(text, str) for text in (spectra.engine, *spectra.warnings)), "text")
    _check_array(spectra.eigenvalues, (draws, None), "eigenvalues")
    _check_array(spectra.traces, (draws,), "traces")
    _check_array(spectra.noise_floors, (draws,), "noise_floors")
    if spectra.ceilings is not None:
        _check_array(spectra.ceilings.values, (draws, None, None), "ceiling_values")
        _check_array(spectra.ceilings.counts, spectra.ceilings.values.shape, "ceiling_counts")
        _require(spectra.ceilings.values.shape[1] > 0, "ceiling_values")
    for layer in spectra.layers:
        _require(isinstance(layer.name, str) and isinstance(layer.d, int) and layer.d > 0, "layers")
        _check_spectra(layer.spectra, draws)


def _check_array(array: np.ndarray, shape: tuple[int | None, ...], name: str) -> None:
    """Require finite, non-negative float64 of this shape, where None is any length."""
    _require(array.dtype == np.float64 and array.ndim == len(shape), name)
    _require(all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)), name)
    _require(bool((np.isfinite(array) & (array >= 0)).all()), name)


def _require(condition: bool, name: str) -> None:
    if not condition:
        raise ValueError(name)

"""Spectra as named arrays and plain text, for files and workers; and joined end to end."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fisherscope.core.spectra import Ceilings, Layer, Spectra

Arrays = dict[str, np.ndarray]


def flattened(spectra: Spectra, prefix: str = "") -> tuple[Arrays, dict[str, Any]]:
    """Return float64 arrays by name, and a description that JSON can hold."""
    own = {name: getattr(spectra, name) for name in ("eigenvalues", "traces", "noise_floors")}
    if spectra.ceilings is not None:
        own |= {"ceiling_values": spectra.ceilings.values}
        own |= {"ceiling_counts": spectra.ceilings.counts}
    arrays = {prefix + name: np.array(array, np.float64, order="C") for name, array in own.items()}
    layers = []
    for index, layer in enumerate(spectra.layers):
        more, words = flattened(layer.spectra, f"{prefix}layers.{index}.")
        arrays |= more
        layers.append({"name": layer.name, "d": int(layer.d), **words})
    return arrays, {"engine": spectra.engine, "warnings": list(spectra.warnings), "layers": layers}


def rebuilt(
    arrays: Mapping[str, np.ndarray], words: Mapping[str, Any], prefix: str = ""
) -> Spectra:
    """Undo `flattened`."""
    ceilings = None
    if f"{prefix}ceiling_values" in arrays:
        ceilings = Ceilings(arrays[f"{prefix}ceiling_values"], arrays[f"{prefix}ceiling_counts"])
    layers = tuple(
        Layer(layer["name"], layer["d"], rebuilt(arrays, layer, f"{prefix}layers.{index}."))
        for index, layer in enumerate(words["layers"])
    )
    return Spectra(
        arrays[f"{prefix}eigenvalues"],
        arrays[f"{prefix}traces"],
        arrays[f"{prefix}noise_floors"],
        words["engine"],
        tuple(words["warnings"]),
        ceilings,
        layers,
    )


def joined(parts: Sequence[Spectra]) -> Spectra:
    """Return the draws of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    layers = tuple(
        Layer(same[0].name, same[0].d, joined([layer.spectra for layer in same]))
        for same in zip(*(part.layers for part in parts), strict=True)
    )
    return Spectra(
        _stacked([part.eigenvalues for part in parts]),
        np.concatenate([part.traces for part in parts]),
        np.concatenate([part.noise_floors for part in parts]),
        "; ".join(dict.fromkeys(name for part in parts for name in part.engine.split("; "))),
        tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        _joined_ceilings(parts),
        layers,
    )


def _joined_ceilings(parts: Sequence[Spectra]) -> Ceilings | None:
    if all(part.ceilings is None for part in parts):
        return None
    # A spectrum that was fully decomposed is its own ceiling.
    each = [
        part.ceilings
        or Ceilings(part.eigenvalues[:, None], np.ones_like(part.eigenvalues[:, None]))
        for part in parts
    ]
    # Bounds are repeated to fill up, since a bound of zeros would be the least of all.
    slots = np.arange(max(ceilings.values.shape[1] for ceilings in each))
    return Ceilings(
        _stacked([ceilings.values.take(slots, axis=1, mode="wrap") for ceilings in each]),
        _stacked([ceilings.counts.take(slots, axis=1, mode="wrap") for ceilings in each]),
    )


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate along the first axis, padding the last with zeros."""
    width = max(array.shape[-1] for array in arrays)
    whole = np.zeros((sum(map(len, arrays)), *arrays[0].shape[1:-1], width))
    start = 0
    for array in arrays:
        whole[start : start + len(array), ..., : array.shape[-1]] = array
        start += len(array)
    return whole

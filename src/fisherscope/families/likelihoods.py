"""The user's y, checked and shaped for a family's `log_likelihood`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.families.base import Family
from fisherscope.families.discrete import Categorical, Probabilities
from fisherscope.numerics.real_arrays import as_float64, real_array

_TALLIES = " If y counts both outcomes, return the probability of each, in the order of y."


def observed(family: Family, outputs: Tensor, y: Any) -> Tensor:
    """Return y as float64, shape (rows, positions, values), for outputs (inputs, positions, k).

    There is a row for each input. A model with one input, or none, takes any number of rows.
    """
    values = as_float64(real_array("y", y)).detach().cpu()
    inputs, positions, k = outputs.shape[-3:]
    outcomes = family._outcomes(k)
    shape = _shape(values.shape, inputs, positions, outcomes.widths)
    if shape is None:
        tallied = isinstance(family, Probabilities) and k == 1 and values.shape == (inputs, 2)
        each = " or ".join(f"{positions * width:,}" for width in outcomes.widths or (1,))
        raise InputError(
            f"y has shape {tuple(values.shape)}, and the model predicts {each} value(s) at each of "
            f"{inputs:,} input(s). Pass one target for each, as one row of y for each row of X."
            + (_TALLIES if tallied else "")
        )
    values = values.reshape(shape)
    if not values.isfinite().all():
        row = int((~values.isfinite()).nonzero()[0, 0])
        raise InputError(f"y has a NaN or an infinity in row {row}. Drop that row from X and y.")
    if not (allowed := outcomes.allows(values)).all():
        row = int((~allowed).nonzero()[0, 0])
        raise InputError(
            f"Row {row} of y holds a value that the model cannot predict. Pass {outcomes.words}."
        )
    return values


def repeats(family: Family, inputs: int, y: Tensor) -> Tensor:
    """Return how many observations of each input an `observed` y holds, shape (inputs,)."""
    counts = torch.ones(len(y), dtype=torch.float64, device=y.device)
    if isinstance(family, Categorical | Probabilities) and y.shape[-1] > 1:
        totals = y.sum(dim=-1)
        if not torch.allclose(totals, totals[:, :1]):
            raise InputError("The counts in a row of y have different totals. Make them equal.")
        counts = totals[:, 0]
    return counts.sum(dim=0, keepdim=True) if inputs == 1 else counts


def _shape(
    given: Sequence[int], inputs: int, positions: int, widths: tuple[int, ...] | None
) -> tuple[int, int, int] | None:
    size = int(np.prod(given))
    for rows in ([1] if inputs == 1 else []) + list(given[:1]):
        if size and (rows == inputs or inputs == 1) and not size % (rows * positions):
            width = size // (rows * positions)
            if width in widths if widths else rows == (given[0] if given else 1):
                return rows, positions, width
    return None

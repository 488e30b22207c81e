"""The data and their noise, as weights on the Jacobian's rows and as a misfit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.families.base import check_outputs, root_operator
from fisherscope.families.likelihoods import observed, repeats
from fisherscope.identification.misfit import Deviance, Misfit, SquaredError
from fisherscope.identification.response import Response
from fisherscope.numerics.real_arrays import finite_tensor


@dataclass(frozen=True, eq=False)
class Observations:
    """What was, or will be, measured.

    Attributes:
        misfit: None without y.
        count: The number of observations.
        sd: That of Gaussian noise, or its root mean square if it varies. None for other families.
        residuals: How many values the noise is to be estimated from, or None if it is known.
        freedom: The degrees of freedom of a known noise.
        covariance: The fit's own, if that is robust, to use in place of the Fisher matrix's.
    """

    response: Response
    misfit: Misfit | None
    count: float
    sd: float | None = None
    residuals: int | None = None
    freedom: float = math.inf
    covariance: np.ndarray | None = None

    def repeated(self, times: float) -> "Observations":
        """Return a plan, which has no y, to observe each input this many times."""
        response = replace(self.response, weights=self.response.weights * math.sqrt(times))
        covariance = None if self.covariance is None else self.covariance / times
        return Observations(response, None, self.count * times, self.sd, covariance=covariance)


def with_outcomes(response: Response, y: Any) -> Observations:
    """Return observations whose noise is the family's own."""
    source = response.source
    if y is None:
        return Observations(response, None, source.observations)
    y = observed(source.family, _outputs(response), y)
    counts = repeats(source.family, source.inputs, y).numpy()
    response = replace(response, weights=np.sqrt(counts)[:, None])
    return Observations(response, Deviance(response, y), float(counts.sum()))


def with_gaussian_noise(response: Response, y: Any, sd: Any, *, estimated: bool) -> Observations:
    """Return observations of means, which come first among a position's outputs.

    Args:
        response: Under a family whose noise does not depend on θ.
        y: The user's, or None.
        sd: Takes the place of the family's own, unless it is None.
        estimated: Whether the noise is right up to a factor only, which the residuals give.
    """
    source, outputs = response.source, _outputs(response)
    inputs, positions, k = outputs.shape
    (width,) = source.family._outcomes(k).widths or (k,)
    root = root_operator(source.family, outputs)
    own = root.pull(outputs.new_ones(inputs, positions, root.rows))[..., :width].flatten(1).numpy()
    precisions = own if sd is None else (own > 0) / _spread_over(sd, own.shape)
    weights = response.weights if sd is None else precisions / np.where(own > 0, own, 1)
    counted = precisions > 0
    typical = float(np.sqrt(np.mean(np.square(precisions.max() / precisions[counted]))))
    typical /= float(precisions.max())
    if y is None:
        return Observations(replace(response, weights=weights), None, source.observations, typical)

    # A model with no inputs has many rows of y for its one input, which count through their mean.
    rows = observed(source.family, outputs, y).numpy().reshape(-1, *own.shape)
    means, gain = rows.mean(axis=0), math.sqrt(len(rows))
    scatter = float(np.square((rows - means) * precisions).sum())
    response = replace(response, weights=weights * gain)

    def padded(values: np.ndarray) -> np.ndarray:
        values = values.reshape(inputs, positions, width)
        return np.pad(values, [(0, 0), (0, 0), (0, k - width)]).reshape(inputs, -1)

    misfit = SquaredError(response, padded(means), padded(precisions * gain), scatter)
    residuals = len(rows) * int(counted.sum()) if estimated else None
    return Observations(response, misfit, len(rows) * inputs, typical, residuals)


def _outputs(response: Response) -> Tensor:
    outputs = response.source.outputs(torch.from_numpy(response.theta)[None])
    check_outputs(response.source.family, outputs)
    return outputs[0]


def _spread_over(sd: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = finite_tensor("sd", sd, positive=True).detach().cpu().numpy()
    if values.shape[:1] == shape[:1]:
        values = values.reshape(shape[0], -1)
    if values.shape not in ((), (1,), shape[1:], (shape[0], 1), shape):
        raise InputError(
            f"sd has shape {values.shape}, and the model gives {shape[1]:,} value(s) at each of "
            f"{shape[0]:,} input(s). Pass one number, or one for each input or value."
        )
    return np.broadcast_to(values, shape)

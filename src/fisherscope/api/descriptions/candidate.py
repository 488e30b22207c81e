"""One fitted model of a comparison: checked against the data, and then measured."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from fisherscope.api.descriptions.complexity import approximation, summed
from fisherscope.api.descriptions.description_result import Length
from fisherscope.api.descriptions.volumes import (
    measured_volume,
    noise_limits,
    precise_engine,
    require_small,
)
from fisherscope.api.dimensions.job import Job
from fisherscope.core.errors import InputError
from fisherscope.description.extent import Extent
from fisherscope.description.fits import nearest_inside, refitted_length
from fisherscope.description.likelihood import CodeLength, Observed, gaussian_family
from fisherscope.domains.ball import Ball
from fisherscope.models.batch import as_tensor

# In nats. Optimisers stop within this of the maximum.
_WELL_FITTED = 0.05
_BALL = (
    "The ball is centred on the fit, and the code leaves out the cost of naming that centre. Use "
    "a Box that was chosen without looking at y."
)


class Contender:
    """Making one is quick, so every model's faults show before any integral is taken.

    Attributes:
        n: The number of observations.
        discrete: Whether its code lengths come from probabilities, and not from densities.
        refitted: Minus the log likelihood that a better fit is known to reach, in nats.
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        observed: Observed,
        job: Job,
        *,
        exact: bool,
        sd: Any,
        **options: Any,
    ) -> None:
        if isinstance(X, DataLoader | Iterator):
            raise InputError("X is a loader, whose rows need not line up with y. Pass arrays.")
        self._engine = engine = precise_engine(model, X, seed=job.seed, **options)
        require_small(engine, exact=exact)
        self._job, self._exact, self._noise = job, exact, noise_limits(sd, engine)
        if sd is None and gaussian_family(engine) and not isinstance(model, torch.nn.Module):
            raise InputError(
                "The code length depends on the noise. Pass its standard deviation as sd=, or "
                "limits within which to fit it as sd=(low, high)."
            )
        has_inputs = X is not None or engine.inputs > 1
        likelihood = CodeLength(engine, observed, has_inputs=has_inputs, noise=self._noise)
        self._repeats, self.discrete = likelihood.repeats.numpy(), likelihood.discrete
        self.n = int(self._repeats.sum())
        extent, theta = Extent(job.domain, engine), engine.current()
        start = nearest_inside(theta, extent)
        self._data = float(likelihood.lengths(theta[None]))
        if math.isnan(self._data):
            raise InputError("The likelihood of y is NaN at the fitted parameters. Check the fit.")
        self.refitted = min(self._data, refitted_length(likelihood, start, extent))
        self._assumptions = [_BALL] if isinstance(job.domain, Ball) else []
        if sd is None and isinstance(options["family"], str) and gaussian_family(engine):
            self._assumptions.append(
                "The standard deviation of the noise is taken to be 1, and that of the residuals "
                f"is {float(likelihood.residual_sd(theta)):.3g}. Pass sd=, or sd=(low, high)."
            )

    def length(self, scale: float) -> tuple[Length, float, tuple[str, ...]]:
        """Return the length in units of `scale` nats, the upper end to rank it by, and warnings.

        That end trusts the searches of an exact sum where they agree, as `data` trusts the fit.
        """
        job, sizes = self._job, np.array(float(self.n))
        uneven = self._repeats if np.ptp(self._repeats) else None
        if self._exact:
            found, (whole,) = summed(self._engine, job.domain, sizes, job.seed, uneven)
            likely = whole.searched
        else:
            measured = measured_volume(job, self._engine, self._noise, uneven)
            found = approximation(measured, sizes, job)
            likely = found.upper
        ends = (found.value, found.lower, found.upper, likely)
        total, lower, upper, likely = ((self._data + end) / scale for end in ends)
        parts = (self._data / scale, found.value / scale, found.remainder / scale)
        length = Length(total, lower, upper, found.kind, *parts, found.d, found.domain)
        return length, likely, (*found.warnings, *self._assumptions)

    def misfit(self, *, changes_order: bool) -> tuple[str, ...]:
        """Return a warning if a better fit is known, unless it is too slight to matter."""
        if not (gain := self._data - self.refitted) > (0 if changes_order else _WELL_FITTED):
            return ()
        return (
            "Its parameters do not maximise the likelihood: others nearby shorten the code by "
            f"{gain:.3g} nats. Fit it further, without a penalty.",
        )


def observed_by(model: Any, y: Any, counts: Any) -> Observed:
    """Return the outcomes as numbers, with a scikit-learn classifier's labels in its own order."""
    name, values = ("y", y) if counts is None else ("counts", counts)
    classes = getattr(model, "classes_", None)
    if counts is None and isinstance(classes, np.ndarray):
        values = _class_indices(y, classes.tolist())
    tensor = as_tensor(values, name)
    if not tensor.ndim or not tensor.numel() or not tensor.isfinite().all():
        raise InputError(f"{name} must be an array of finite numbers. Drop the missing values.")
    return Observed(tensor.cpu().double(), are_counts=counts is not None)


def _class_indices(y: Any, classes: list[Any]) -> Any:
    places = {label: index for index, label in enumerate(classes)}
    try:
        labels = np.asarray(y.tolist() if torch.is_tensor(y) else y, dtype=object)
        if labels.shape[1:] not in ((), (1,)):
            return y  # Several labels a row are already indicators.
        return [places[label] for label in labels.ravel().tolist()]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"y holds a label that the model was not fitted on ({error}). Pass one of its "
            f"classes for each row, such as {classes[0]!r}."
        ) from error

"""A plain function, bound to its points, as a model that differentiates itself."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.core.phrases import first_few
from fisherscope.core.spectra import ROUGH_CURVE
from fisherscope.families import Family, Gaussian, GaussianLogVariance, Poisson
from fisherscope.families.base import check_outputs, root_operator
from fisherscope.families.names import as_family
from fisherscope.models.curves.calls import Calls
from fisherscope.models.curves.derivatives import CheckedJacobian, differences
from fisherscope.models.curves.model import assignments
from fisherscope.models.rows import RowModel
from fisherscope.numerics.differences import Slopes

_TINY = float(np.finfo(np.float64).tiny)
# The relative error of the derivatives from which roughness is worth a warning.
_NOTICEABLE = 1e-5


class CurveAtPoints(RowModel):
    """The function always runs on all its points, so `inputs` are places among them.

    Args:
        calls: The function and its points.
        names: Of the parameters.
        theta: Their values.
        rebind: Returns the same curve on other points.
        jacobian: What gives the derivatives, if differences do not.
        route: Its name.
        sd: Of the Gaussian noise, shape (N,), if it is known.
    """

    # Out of `vars`, and so of fingerprints.
    __slots__ = ("_last", "_rebind")

    def __init__(
        self,
        calls: Calls,
        names: Sequence[str],
        theta: np.ndarray,
        rebind: Callable[[Any], "CurveAtPoints"],
        *,
        jacobian: CheckedJacobian | None = None,
        route: str = "finite differences",
        sd: np.ndarray | None = None,
    ) -> None:
        self.calls, self.names, self.d, self.theta = calls, names, len(theta), torch.tensor(theta)
        self.bounds = calls.lower, calls.upper
        self.shape = calls.layout.points, calls.layout.outputs
        self.places = torch.arange(self.shape[0], dtype=torch.float64)
        self.bytes_per_pair = 8 * self.shape[1] * (6 * self.d + 40)
        self._slopes = partial(differences, calls) if jacobian is None else jacobian.slopes
        self._rebind, self._sd, self.noise, self.warnings = rebind, sd, 0.0, []
        # Shared with the copies for other families.
        self._last: dict[bytes, Slopes] = {}
        self._route = route
        self._adopt(None)

    @cached_property
    def engine(self) -> str:  # type: ignore[override]
        assert self.theta is not None
        rough = self.calls.tolerance or self.slopes(self.theta[None].numpy()).rough[0]
        return f"{ROUGH_CURVE if rough else 'curve'}, {self._route}"

    @property
    def by_differences(self) -> bool:  # type: ignore[override]
        return self._route == "finite differences"

    def with_family(self, family: str | Family) -> "CurveAtPoints":
        other = copy.copy(self)
        other.warnings = list(self.warnings)
        other._adopt(family)
        return other

    def on_inputs(self, X: Any) -> tuple["CurveAtPoints", Tensor]:
        """Take some of the source's own inputs, which are places, or else new points."""
        if isinstance(X, tuple) and len(X) == 1 and isinstance(X[0], Tensor):
            return self, X[0]
        other = self._rebind(X)
        other._adopt(self._asked)
        return other, other.places

    def slopes(self, thetas: np.ndarray) -> Slopes:
        """Return the function's own values and derivatives at parameters (draws, d)."""
        if (found := self._last.get(thetas.tobytes())) is None:
            self._last.clear()
            found = self._last[thetas.tobytes()] = self._slopes(thetas)
        return found

    def outputs(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        return self._linked(self._at(self.calls(thetas.cpu().numpy()), inputs), inputs)

    def jacobians(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        slopes = self.slopes(thetas.cpu().numpy())
        values, derivatives = self._at(slopes.values, inputs), self._at(slopes.jacobian, inputs)
        derivatives = derivatives * self._gains(values)[..., None]
        if self._uneven:
            derivatives = torch.cat([derivatives, torch.zeros_like(derivatives)], dim=-2)
        return self._linked(values.clone(), inputs), derivatives

    def rows(self, thetas: Tensor, inputs: Tensor | None) -> Tensor:
        return self.measured_rows(thetas, inputs)[0]

    def measured_rows(self, thetas: Tensor, inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        slopes = self.slopes(thetas.cpu().numpy())
        self._check(thetas.cpu().numpy(), slopes)
        values = self._at(slopes.values, inputs)
        outputs = self._linked(values, inputs)
        doubts = check_outputs(self.family, outputs)
        if doubts and not self._is_saturated(thetas.cpu().numpy(), slopes):
            self._warn(*doubts)
        both = (self._at(part, inputs) for part in (slopes.jacobian, slopes.errors))
        if self._counts or self._uneven or type(self.family) is Gaussian:
            weights = self._weights(values, inputs)[..., None]
            rows, errors = (part * weights for part in both)
        else:
            push = root_operator(self.family, outputs).push
            rows, errors = (push(part.movedim(-1, 0)).movedim(0, -1) for part in both)
        errors = torch.linalg.vector_norm(errors, dim=(1, 2, 3))
        return rows.flatten(2, 3).to(self.device), errors.to(self.device)

    def _adopt(self, asked: str | Family | None) -> None:
        family = as_family("gaussian" if asked is None else asked)
        self._asked, self._counts, self._uneven = asked, asked == Poisson.name, False
        if self._sd is not None and asked not in (None, Gaussian.name):
            raise InputError(
                "The model has its own sd, so its noise is Gaussian and known. Leave family= out, "
                "or make the model without sd or weights."
            )
        if self._sd is not None:
            self._uneven = bool(np.ptp(self._sd))
            family = GaussianLogVariance() if self._uneven else Gaussian(sd=self._sd[0])
        self.family, self.rows_per_input = family, self.shape[1]
        first = self._at(self.calls.first[None], None)
        if self._counts:
            _require_counts(self.calls.first)
        elif not self._uneven:
            self.rows_per_input = root_operator(family, first).rows
            family.check(first)
        if family.name == "bernoulli" and first.min() >= 0 and first.max() <= 1:
            self._warn(
                'The values look like probabilities, and family="bernoulli" takes logits. If they '
                'are, use family="probabilities".'
            )

    def _at(self, flat: np.ndarray, inputs: Tensor | None) -> Tensor:
        """Return shape (draws, inputs, 1, k, ...) from (draws, N, ...)."""
        values = torch.from_numpy(flat).unflatten(1, (self.shape[0], 1, self.shape[1]))
        if inputs is None or (len(inputs) == self.shape[0] and inputs.equal(self.places)):
            return values
        return values[:, inputs.long()]

    def _linked(self, values: Tensor, inputs: Tensor | None) -> Tensor:
        """Return the function's values as the outputs that the family takes."""
        if self._counts:
            return torch.where(values == 0, _TINY, values).log()
        if self._uneven:
            log_variances = -2 * self._weights(values, inputs).log()
            return torch.cat([values, log_variances.expand_as(values)], dim=-1)
        return values

    def _gains(self, values: Tensor) -> Tensor:
        """Return the slope of the outputs in the function's values."""
        return torch.where(values > _TINY, 1 / values, 0) if self._counts else values.new_ones(1)

    def _weights(self, values: Tensor, inputs: Tensor | None) -> Tensor:
        """Return one over each value's standard deviation."""
        if self._counts:
            return self._gains(values).sqrt()
        if isinstance(self.family, Gaussian):
            return values.new_full((1,), 1 / self.family.sd)
        assert self._sd is not None
        return 1 / self._at(self._sd[None], inputs)

    def _check(self, thetas: np.ndarray, slopes: Slopes) -> None:
        for draw in np.flatnonzero(~np.isfinite(slopes.values).all(axis=1)):
            self.calls.explain_failure(thetas[draw])
        for draw, column in np.argwhere(~np.isfinite(slopes.errors.sum(axis=1))):
            raise InputError(
                f"The function has no slope in {self.names[column]} at "
                f"{assignments(self.names, thetas[draw])}: it fails on both sides of that value, "
                "or is infinitely steep. Move off that point, or hold the parameter fixed."
            )
        if self._counts:
            _require_counts(slopes.values)
            if slopes.jacobian[slopes.values == 0].any():
                self._warn(
                    "An expected count is exactly 0 and depends on the parameters, so its "
                    "information is infinite. It is left out; move off that boundary."
                )
        if bent := [self.names[column] for column in set(slopes.corners.nonzero()[1].tolist())]:
            self._warn(
                f"The function has a corner in {first_few(bent)}, as when "
                "a threshold lies exactly on a point. The slopes on its two sides were averaged."
            )
        if slopes.rough.any() and slopes.errors.max() > _NOTICEABLE * np.abs(slopes.jacobian).max():
            self._warn(_roughness(self.calls.tolerance))

    def _is_saturated(self, thetas: np.ndarray, slopes: Slopes) -> bool:
        """Whether all probabilities of 0 or 1 stay so nearby, as at a zero dose or a huge one."""
        certain = (slopes.values <= 0) | (slopes.values >= 1)
        steps = np.maximum(slopes.steps, 1e-3 * (thetas == 0))
        moved = self.calls(thetas + steps * np.linspace(0.1, 0.2, self.d)) - slopes.values
        return self.family.name == "probabilities" and bool((np.abs(moved[certain]) < 1e-12).all())

    def _warn(self, *warnings: str) -> None:
        self.warnings += [warning for warning in warnings if warning not in self.warnings]


def _require_counts(values: np.ndarray) -> None:
    if values.min() < 0:
        raise InputError(
            f'With family="poisson" the function gives expected counts, and one is '
            f"{values.min():.3g}. If it gives their logarithms, pass family=fs.families.Poisson()."
        )


def _roughness(tolerance: float) -> str:
    if tolerance:
        return (
            f"The function calls a solver with a tolerance of about {tolerance:.1g} of its values, "
            "and weaker effects cannot be told from its error. If that matters, tighten rtol and "
            "atol."
        )
    return (
        "The function is rough, as from a solver, float32 or an infinite slope, and weaker effects "
        "cannot be told from that. If it matters, tighten any rtol and atol, compute in float64, "
        "and keep off singular points."
    )

"""What the scikit-learn and statsmodels adapters share: a fitted predictor, rebuilt in torch."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fisherscope.adapters.adapted import Adapted
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.core.phrases import listed, quoted
from fisherscope.execution.memory import require_memory
from fisherscope.models.function import linear_layer
from fisherscope.numerics.real_arrays import finite_tensor

UNIT_DISPERSION = (
    "The fit holds no dispersion, so it is taken as 1. That leaves the effective dimension as it "
    "is, but scales the Fisher matrix, and so a Laplace posterior's covariance. A posterior that "
    "is given y estimates it."
)
CLASS_WEIGHTS = (
    "The fit weighted its classes, but here every row counts once. A posterior that is given y "
    "applies the weights."
)
NO_WEIGHTS = "The fit's weights belong to its own rows, so each row of X has weight 1."


@dataclass(frozen=True)
class Fitted(Adapted):
    """An adapted estimator, with what its fit says about a posterior.

    Attributes:
        penalty: For each parameter, the precision of the Gaussian prior that the fit's penalty
            stands for, at unit noise and with X as the training rows. None if it is not Gaussian.
        knows_noise: False if the family is Gaussian and the fit holds no noise variance.
        columns: The names of a linear model's features.
        outputs: What each of several outputs stands for.
        classes: A classifier's labels, in the order of its outputs.
        covariance: The fit's own, if that is robust, and `covariance_name` its kind.
        covariance_freedom: The degrees of freedom of the intervals that go with it.
        precisions: What divides each row's Gaussian noise variance, if not 1.
        prediction_warnings: What a predicted distribution leaves out.
    """

    penalty: np.ndarray | None = None
    knows_noise: bool = True
    columns: Sequence[str] = ()
    outputs: Sequence[Any] = ()
    classes: Sequence[Any] = ()
    covariance: np.ndarray | None = None
    covariance_name: str = ""
    covariance_freedom: float = np.inf
    precisions: np.ndarray | None = None
    prediction_warnings: tuple[str, ...] = ()

    def weighted(self, sample_weight: Any, y: Any) -> "Fitted":
        """Return the fit with any weights that its library does not keep."""
        if sample_weight is not None:
            raise InputError(
                "A statsmodels result knows its own weights. Leave sample_weight= out."
            )
        return self

    def selection(self, params: Any) -> Any:
        # The rebuilt layers' own names still select them.
        columns = set(self.columns) - {"layers", "weight", "bias"}
        asked = params if isinstance(params, list | tuple) else [params]
        if any(isinstance(one, str) and one in columns for one in asked):
            raise InputError(
                "params= cannot hold some of a fit's coefficients fixed. Leave it out, and name "
                "those of interest in identify's profile= or design's goal=; or fit again with the "
                "others as an offset."
            )
        return params

    def own_name(self, name: str) -> str:
        layer, output, *feature = map(int, re.findall(r"\d+", name))
        if not self.columns:
            place = ", ".join(map(str, [*feature, output]))
            return f"{'coefs_' if feature else 'intercepts_'}[{layer}][{place}]"
        column = self.columns[feature[0] if feature else -1]
        return f"{column}[{self.outputs[output]}]" if len(self.outputs) > 1 else column

    def arranged(self, values: Any, name: str) -> Any:
        if name != "y" or not len(self.classes):
            return values
        labels = np.asarray(values.tolist() if isinstance(values, Tensor) else values, dtype=object)
        if labels.shape[1:] not in ((), (1,)):
            return values  # Several labels a row are already indicators.
        places = {label: place for place, label in enumerate(self.classes)}
        seen = labels.ravel().tolist()
        if unknown := [x for x in seen if not isinstance(x, Hashable) or x not in places]:
            raise InputError(
                f"y holds {quoted(unknown[0])}, a class that the model has not seen and was not "
                f"fitted on. Pass its own: {listed(self.classes)}."
            )
        return [places[label] for label in seen]


def distinct(names: Sequence[Any]) -> list[str]:
    """Return the names as text, with a number after any that has been used before."""
    seen: Counter[str] = Counter()
    found = []
    for name in map(str, names):
        found.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


class Predictor(nn.Module):
    """Linear layers, with an activation between them and a fixed function after the last.

    Its parameters are `layers.0.weight`, `layers.0.bias` and so on, in float64.
    """

    def __init__(
        self,
        weights: Sequence[np.ndarray],
        biases: Sequence[np.ndarray | None],
        *,
        activation: Callable[[Tensor], Tensor] | None = None,
        final: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if not all(
            np.isfinite(values).all() for values in (*weights, *biases) if values is not None
        ):
            raise InputError("The fitted parameters contain NaN or infinity. Fit it again.")
        self.layers = nn.ModuleList(map(linear_layer, weights, biases))
        self.activation, self.final = activation, final

    def forward(self, x: Tensor, offset: Tensor | None = None, weight: Tensor | None = None) -> Any:
        """Return the outputs, shape (inputs, k), followed by the rows' weights if there are any."""
        for depth, layer in enumerate(self.layers):
            x = layer(self.activation(x) if depth and self.activation else x)
        if offset is not None:
            x = x + offset[:, None]
        if self.final is not None:
            x = self.final(x)
        return x if weight is None else torch.cat([x, weight[:, None]], dim=-1)


def row_weights(given: Any, rows: int, *, positive: bool = False) -> np.ndarray:
    weights = finite_tensor("sample_weight", given, positive=positive).detach().cpu().numpy()
    if weights.shape not in ((), (rows,)) or weights.min() < 0 or not weights.any():
        raise InputError(
            f"sample_weight is not usable for {rows:,} rows. Pass one number for each, none "
            "negative and not all 0."
        )
    return weights * np.ones(rows)


def dense_design(rows: Any) -> Tensor:
    """Return an array, a data frame or a sparse matrix as a float64 tensor of its own."""
    if hasattr(rows, "toarray"):
        size = 8 * rows.shape[0] * rows.shape[1]
        require_memory(2 * size, job="The design as a dense matrix", remedy="Pass fewer rows.")
        rows = rows.toarray()
    if np.iscomplexobj(rows):
        raise InputError("X is complex. Pass real numbers.")
    design = np.array(rows, np.float64, order="C")
    if not design.size:
        raise InputError("X is empty. Pass at least one row.")
    if not np.isfinite(design).all():
        row = np.flatnonzero(~np.isfinite(design.reshape(len(design), -1)).all(axis=1))[0]
        raise InputError(f"Row {row} of X has a missing or infinite value. Drop or fill it.")
    return torch.from_numpy(design)


def zeroed(coefficients: np.ndarray) -> list[str]:
    """Return a warning if a penalty has set coefficients to zero."""
    zeros = int((coefficients == 0).sum())
    warning = (
        f"The fit set {zeros} of its coefficients to exactly zero, and they count as parameters "
        "like the rest. To leave them out, fit again without their columns."
    )
    return [warning] if zeros else []


@contextmanager
def rejections_explained(library: str) -> Iterator[None]:
    """Turn the library's complaint about X into an `InputError`."""
    try:
        yield
    except (FisherscopeError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{library} cannot predict from X ({cause}). Pass the rows as the model's own "
            "predict takes them."
        ) from error


def check_predictions(ours: Tensor, theirs: Any, *, name: str, tolerance: float) -> None:
    """Refuse a model unless its translation predicts what the library does."""
    found, expected = ours.detach().numpy(), np.asarray(theirs, np.float64)
    if not np.isfinite(expected).all():
        raise InputError(f"{name} predicts NaN or infinity for some row of X. Drop such rows.")
    gap = np.inf
    if found.size == expected.size:
        gap = np.abs(found - expected.reshape(found.shape)).max()
    if not gap <= tolerance * max(np.abs(expected).max(), 1e-3):
        raise UnsupportedError(
            f"The predictions of {name} cannot be reproduced from its parameters: they differ by "
            f"up to {gap:.2g}. Write the model as an fs.FunctionModel instead."
        )

"""The Fisher matrix of any size, as a SciPy linear operator."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from fisherscope.api.prepare import prepare
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.fisher.large.operator import FrozenFisher
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Eigenpairs(Result):
    """What `FisherOperator.eigenpairs` returns. Its JSON leaves the vectors out.

    Attributes:
        values: The largest eigenvalues of F, descending, shape (k,).
        vectors: Orthonormal columns, shape (d, k), each with its largest entry positive.
        residuals: ‖F·v - λ·v‖ for each. An eigenvalue of F lies within that of λ.
        shares: For each parameter tensor, its share of each vector's squared length, shape (k,).
        kind: "exact" once the residuals are as small as the model's precision warrants. It is
            "estimate" otherwise, and where the derivatives hold a solver's error.
        warnings: What to know before relying on the numbers.
    """

    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray
    shares: dict[str, np.ndarray]
    kind: str
    warnings: tuple[str, ...]

    def plot(self) -> "Figure":
        """Draw the eigenvalues, beside the parameters in which each vector lies."""
        from fisherscope.render.dimension_plots import eigenpairs

        return eigenpairs(self.values, self.shares)

    def _summary(self) -> Summary:
        names, shares = list(self.shares), np.array(list(self.shares.values()))
        rows = [
            [
                str(place + 1),
                number(value),
                f"{residual:.1e}",
                f"{names[own.argmax()]} ({own.max():.0%})",
            ]
            for place, (value, residual, own) in enumerate(
                zip(self.values, self.residuals, shares.T, strict=True)
            )
        ]
        title = f"Leading eigenpairs of the Fisher matrix of {len(self.vectors):,} parameters"
        columns = ["rank", "eigenvalue", "residual", "mostly in"]
        return Summary(title, columns, rows, [], self.warnings, text_columns=0)

    def _fields(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "vectors"}
        return own | {"d": len(self.vectors)}


class FisherOperator(LinearOperator):
    """What `fisher_operator` returns: a symmetric float64 `scipy.sparse.linalg.LinearOperator`.

    Attributes:
        observations: What F is a mean over: the number of inputs, or of predicted tokens.
    """

    def __init__(self, fisher: FrozenFisher) -> None:
        super().__init__(np.dtype(np.float64), (fisher.source.d, fisher.source.d))
        self._fisher = fisher
        self.observations: int = fisher.source.observations

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to know before relying on it. Some appear only after the first product."""
        return self._fisher.warnings

    @verb()
    def diagonal(self) -> np.ndarray:
        """Return the exact diagonal, shape (d,), from one pass over the inputs."""
        return self._fisher.diagonal().cpu().numpy()

    @verb()
    def eigenpairs(self, k: int = 10) -> Eigenpairs:
        """Return the k largest eigenvalues, each as often as it occurs, with their vectors."""
        if (k := whole_number("k", k)) > self.shape[0]:
            raise InputError(f"k={k:,} exceeds the {self.shape[0]:,} parameters. Ask for fewer.")
        found = self._fisher.eigenpairs(k)
        vectors = found.vectors.cpu().numpy()
        vectors *= np.where(vectors.max(axis=1) < -vectors.min(axis=1), -1, 1)[:, None]
        parts = {p.name: vectors[:, p.columns] for p in self._fisher.source.parameters}
        shares = {name: np.einsum("ki,ki->k", part, part) for name, part in parts.items()}
        unsettled = "The iteration stopped at its limit of steps. Read the residuals."
        return Eigenpairs(
            values=found.values.numpy(),
            vectors=vectors.T,
            residuals=found.residuals.numpy(),
            shares=shares,
            kind="exact" if found.converged and not self._fisher.is_rough else "estimate",
            warnings=self.warnings if found.converged else (*self.warnings, unsettled),
        )

    @verb()
    def _matmat(self, X: Any) -> np.ndarray:
        X = np.asarray(X)
        if np.iscomplexobj(X):
            return self._matmat(X.real) + 1j * self._matmat(X.imag)
        if not np.isfinite(X).all():
            raise InputError("The vector holds a NaN or an infinity. Pass finite numbers.")
        return self._fisher.times(X.T).T if X.size else np.zeros(X.shape)

    def _adjoint(self) -> "FisherOperator":
        return self

    _transpose = _adjoint


@verb()
def fisher_operator(
    model: Any,
    X: Any = None,
    *,
    family: Any = None,
    params: Any = None,
    device: Any = None,
    seed: int = 0,
) -> FisherOperator:
    """Return the Fisher matrix at the current parameters, without forming it.

    F is the mean over observations of JᵀHJ, where J is the outputs' Jacobian and H their own
    Fisher matrix. It is not normalised, and is exact over a language model's whole vocabulary.
    Its rows follow the selected parameters, flattened in the order of `named_parameters()`.

    The operator holds copies of the model's weights, so later training does not change it. Its
    first product keeps up to 2 GB of activations, which later ones reuse.

    Args:
        model: Any model that `effective_dimension` takes.
        X: Its inputs. Labels play no part.
        family: What the outputs mean; see `fs.families`.
        params: Selects parameters by name, pattern or module. By default, all trainable ones.
        device: Where to compute. By default, where the model is.
        seed: Of the vectors from which `eigenpairs` starts.

    Returns:
        A `scipy.sparse.linalg.LinearOperator` of shape (d, d), with `diagonal()` and
        `eigenpairs(k)` besides.

    Examples:
        >>> import numpy as np, torch, fisherscope as fs
        >>> model = fs.FunctionModel(lambda theta, x: x @ theta, torch.zeros(2))
        >>> F = fs.fisher_operator(model, torch.tensor([[2.0, 0], [0, 4]]), family="gaussian")
        >>> F @ np.ones(2), F.diagonal(), F.eigenpairs(1).values.round(9)
        (array([2., 8.]), array([2., 8.]), array([8.]))
    """
    engine = prepare(model, X, family=family, params=params, device=device, seed=seed)
    return FisherOperator(FrozenFisher(engine))

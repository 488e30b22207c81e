"""F(θ), the mean over observations of the outputs' Fisher matrix, by the route that fits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.core.spectra import Spectra, joined
from fisherscope.execution import progress
from fisherscope.execution.runner import Runner
from fisherscope.families.names import as_family
from fisherscope.fisher.exact.many_draws import batched_spectra, matrices_alone
from fisherscope.fisher.exact.spectrum import exact_spectrum, matrix_sums
from fisherscope.fisher.large.bracket import bounded_spectrum
from fisherscope.fisher.passes import Passes
from fisherscope.fisher.sources.base import DrawBatches, Source
from fisherscope.fisher.sources.module import ModuleSource
from fisherscope.fisher.sources.rows import RowSource
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.rows import RowModel
from fisherscope.models.session import TorchModel, usable_device
from fisherscope.numerics.symmetric import mirrored

# The largest matrix side to decompose. It is fixed, so that free memory never changes a result.
MAX_RANK = 10_000
_SAMPLED = (
    "The vocabulary is too large for a whole spectrum, so this one has one sampled label a token. "
    "What is read from it is only a lower bound, and can be 40 times too low. effective_dimension "
    "gives an interval at the current parameters, with the default max_rank or a tolerance."
)


class Engine:
    """Exact up to `max_rank` and bounded beyond it, with draws batched for small models.

    It takes θ explicitly and can be pickled. Every `thetas` is float64 with shape (draws, d), or
    None for the current parameters as one draw. Work is chunked to fit memory, but a result's size
    is the caller's concern.
    """

    def __init__(self, source: Source, *, max_rank: int, seed: int) -> None:
        self.source, self.max_rank, self.seed = source, max_rank, seed
        self.d, self.rows, self.device = source.d, source.rows, source.device
        self.inputs, self.observations = source.inputs, source.observations
        self.family_name, self.sampled = source.family.name, source.sampled

    @property
    def side(self) -> int:
        """The side of the smaller of the Fisher and Gram matrices."""
        return min(self.d, self.rows)

    @property
    def differentiable(self) -> bool:
        """Whether `matrices` passes gradients back to `thetas`."""
        try:
            draws = self._batched(self.current()[None])
        except FisherscopeError:
            return False
        return draws is not None and draws.differentiable()

    def choose_route(self, thetas: Tensor) -> None:
        """Decide now how to treat many draws, at the first of `thetas` where F is not zero."""
        any(self._batched(theta[None]) for theta in thetas)

    def current(self) -> Tensor:
        return self.source.current()

    def on_inputs(self, X: Any) -> "Engine":
        return Engine(self.source.on_inputs(X), max_rank=self.max_rank, seed=self.seed)

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def spectra(
        self, thetas: Tensor | None = None, *, layers: bool = False, runner: Runner | None = None
    ) -> Spectra:
        """Return the spectrum at each θ, with bounds if `side` exceeds `max_rank`.

        `layers` adds each module's own spectrum, from the same pass. `runner` carries out the
        sums over inputs or parameters that one large θ needs.
        """
        draws = None if thetas is None else self._batched(thetas)
        if thetas is not None and draws and not layers:
            return batched_spectra(self.source, draws, thetas)
        found = []
        each = self._each(thetas, runner)
        for passes in progress.track(each, "Draws", len(each)) if len(each) > 1 else each:
            if self.side <= self.max_rank:
                found.append(exact_spectrum(passes, layers=layers))
            else:
                found.append(bounded_spectrum(passes, self.max_rank, layers=layers))
        spectra = joined(found)
        return replace(spectra, warnings=(*spectra.warnings, _SAMPLED)) if self.sampled else spectra

    def matrices(self, thetas: Tensor | None = None) -> Tensor:
        """Return matrices with the non-zero eigenvalues of F, shape (draws, side, side)."""
        return self._matrices(thetas, fisher_side=self.d <= self.rows)

    def fisher_matrices(self, thetas: Tensor | None = None) -> Tensor:
        """Return F itself, shape (draws, d, d), in the order of the flattened parameters."""
        return self._matrices(thetas, fisher_side=True)

    def _matrices(self, thetas: Tensor | None, *, fisher_side: bool) -> Tensor:
        if thetas is not None and (draws := self._batched(thetas)):
            found = matrices_alone(self.source, draws, thetas, fisher_side=fisher_side)
        else:
            sums = (matrix_sums(passes, fisher_side=fisher_side) for passes in self._each(thetas))
            found = [mirrored(one["matrix"])[None] for one in sums]
        return found[0] if len(found) == 1 else torch.cat(found)

    def _batched(self, thetas: Tensor) -> DrawBatches | None:
        if thetas.ndim != 2 or thetas.shape[1] != self.d or not len(thetas):
            raise InputError(
                f"The draws have shape {tuple(thetas.shape)}, and the model has {self.d} "
                f"parameters. Pass shape (draws, {self.d})."
            )
        return self.source.across_draws(thetas) if self.side <= self.max_rank else None

    def _each(self, thetas: Tensor | None, runner: Runner | None = None) -> list[Passes]:
        runner = runner or Runner()
        if thetas is None:
            return [Passes(self, None, runner)]
        return [Passes(self, theta, runner, f"draw {i}: ") for i, theta in enumerate(thetas)]


def build_engine(
    model: Any,
    X: Any = None,
    *,
    family: Any = None,
    params: Any = None,
    device: Any = None,
    max_rank: int = MAX_RANK,
    seed: int = 0,
    readout: Readout | None = None,
    methods: Mapping[str, Any] | None = None,
    typical: Tensor | None = None,
) -> Engine:
    """Check the arguments, try the model on a few inputs, and return its engine."""
    max_rank, seed = whole_number("max_rank", max_rank), whole_number("seed", seed, least=0)
    source: Source
    if isinstance(model, RowModel):
        model = model if family is None else model.with_family(family)
        if device is not None:
            model.device = usable_device(device)
        source = RowSource(model, X, params)
    elif isinstance(model, nn.Module):
        family = None if family is None else as_family(family)
        bound = TorchModel(model, params=params, device=device)
        bound.methods = methods or {}
        bound.typical = typical if typical is not None and len(typical) == bound.d else None
        source = ModuleSource(
            bound, Inputs(X), readout or Readout(), family, max_rank=max_rank, seed=seed
        )
    else:
        raise InputError(
            f"A {type(model).__name__} is not a model that fisherscope knows. Pass a "
            "torch.nn.Module, fs.CurveModel(f, popt) for a NumPy function, fs.FunctionModel(f, "
            "theta) for a torch one, a fitted scikit-learn, statsmodels or lmfit model, a Qiskit "
            "QNN or a PennyLane QNode."
        )
    return Engine(source, max_rank=max_rank, seed=seed)

"""What every engine offers: F(θ) = mean over the observations of the outputs' Fisher matrix."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fisherscope.core.spectra import Spectra
from fisherscope.execution.runner import Runner

# The largest matrix side to decompose. It is fixed, so that free memory never changes a result.
MAX_RANK = 10_000
# The most entries of a dense d × max_rank factor that bounds may hold.
DENSE_ENTRIES = 2**25


class Engine(ABC):
    """A model bound to its inputs and family. It takes θ explicitly and can be pickled.

    Every `thetas` is float64 with shape (draws, d), or None for the current parameters as one
    draw. Engines chunk their work to fit memory, but a result's size is the caller's concern.

    Attributes:
        d: The number of selected parameters.
        inputs: The number of inputs.
        observations: What F is a mean over, and the default n: inputs, or predicted tokens.
        rows: The number of Jacobian rows, which caps the rank.
        max_rank: The largest matrix side to decompose.
        family_name: What the outputs mean.
        sampled: Whether labels are sampled, which makes F an estimate.
        differentiable: Whether `matrices` passes gradients back to `thetas`.
    """

    d: int
    inputs: int
    observations: int
    rows: int
    max_rank: int
    family_name: str
    sampled: bool = False
    differentiable: bool = False
    device: torch.device

    @property
    def side(self) -> int:
        """The side of the smaller of the Fisher and Gram matrices."""
        return min(self.d, self.rows)

    def choose_route(self, thetas: Tensor) -> None:  # noqa: B027
        """Decide now how to treat many draws, at the first of `thetas` where F is not zero."""

    @abstractmethod
    def current(self) -> Tensor:
        """Return the model's parameters as float64, shape (d,), or raise if it holds none."""

    @abstractmethod
    def spectra(
        self, thetas: Tensor | None = None, *, layers: bool = False, runner: Runner | None = None
    ) -> Spectra:
        """Return the spectrum at each θ, with bounds if `side` exceeds `max_rank`.

        `layers` adds each module's own spectrum, from the same pass. `runner` carries out the
        sums over inputs or parameters that one large θ needs.
        """

    @abstractmethod
    def matrices(self, thetas: Tensor | None = None) -> Tensor:
        """Return matrices with the non-zero eigenvalues of F, shape (draws, side, side)."""

    @abstractmethod
    def fisher_matrices(self, thetas: Tensor | None = None) -> Tensor:
        """Return F itself, shape (draws, d, d), in the order of the flattened parameters."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the model, parameters, inputs and family that is stable across runs."""

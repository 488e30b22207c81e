"""The interface of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families.roots import DenseRoot, Root


@dataclass(frozen=True)
class Outcomes:
    """What one observation may be.

    Attributes:
        widths: The numbers of values that it may have, or None for any.
        allows: Whether each value is possible, given y with the values on its last axis.
        words: What to pass instead of one that is not.
    """

    widths: tuple[int, ...] | None
    allows: Callable[[Tensor], Tensor] = torch.isfinite
    words: str = "finite numbers"


class Family(ABC):
    """The distribution that a model's outputs describe.

    The last axis of the outputs describes one distribution. Any axes between the inputs and
    that one hold independent observations, whose information adds.

    Examples:
        Waiting times with the log rate as output carry one unit of information each:

        >>> import torch, fisherscope as fs
        >>> class Exponential(fs.families.Family):
        ...     def root(self, outputs):
        ...         return torch.diag_embed(torch.ones_like(outputs))
        >>> net = torch.nn.Linear(2, 1, bias=False)
        >>> result = fs.effective_dimension(net, torch.eye(2), n=1e6, family=Exponential())
        >>> round(result.value, 3)
        2.0
    """

    @property
    def name(self) -> str:
        """What results call this family."""
        return type(self).__name__

    @abstractmethod
    def root(self, outputs: Tensor) -> Tensor:
        """Return S such that SᵀS is the Fisher matrix of the distribution in its outputs.

        Args:
            outputs: Float64, shape (..., k).

        Returns:
            Shape (..., rows, k). Fewer rows mean less work.
        """

    def check(self, outputs: Tensor) -> list[str]:
        """Raise for outputs that describe no distribution, and return any warnings."""
        return []

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return log p(y | outputs), differentiably. Only the verbs that take `y` need it.

        Args:
            outputs: Float64, shape (..., k).
            y: Float64, shape (..., values of one observation). The leading axes broadcast.

        Returns:
            Shape (...), with -∞ or NaN where the outputs describe no distribution.
        """
        raise UnsupportedError(
            f"The family {self.name!r} gives a Fisher matrix but no likelihood. Leave y out, or "
            "define log_likelihood(outputs, y) on a family of your own."
        )

    def _outcomes(self, k: int) -> Outcomes:
        """Return what y may hold, for k outputs."""
        return Outcomes(None)


class MatrixFreeFamily(Family):
    """A family whose root is applied in time linear in the number of outputs."""

    # Final operations of a model which show that it has already applied the inverse link.
    _inverse_links: tuple[str, ...] = ()

    @abstractmethod
    def _operator(self, outputs: Tensor) -> Root: ...

    def root(self, outputs: Tensor) -> Tensor:
        operator = self._operator(outputs)
        units = torch.eye(operator.rows, dtype=outputs.dtype, device=outputs.device)
        units = units.expand(*outputs.shape[:-1], -1, -1).movedim(-2, 0)
        return operator.pull(units).movedim(0, -2)


def root_operator(family: Family, outputs: Tensor) -> Root:
    """Return the family's root at float64 outputs of shape (..., k)."""
    if isinstance(family, MatrixFreeFamily) and type(family).root is MatrixFreeFamily.root:
        return family._operator(outputs)
    matrices = family.root(outputs)
    shape = tuple(getattr(matrices, "shape", ()))
    if not isinstance(matrices, Tensor) or shape[:-2] + shape[-1:] != outputs.shape:
        raise InputError(
            f"{family.name}.root gave shape {shape} for outputs of shape {tuple(outputs.shape)}. "
            "Return a tensor of shape (..., rows, k) for outputs of shape (..., k)."
        )
    return DenseRoot(matrices.to(outputs))


def check_outputs(family: Family, outputs: Tensor) -> list[str]:
    """Raise unless the outputs describe distributions, and return any warnings."""
    outputs = outputs.detach()
    if family.name == "categorical" and not outputs.sum().isfinite():
        sizes = outputs.amax(dim=-1)  # A logit of minus infinity rules a class out.
    else:
        sizes = torch.stack(outputs.aminmax())
    if not sizes.isfinite().all():
        raise InputError(
            "The model's outputs are NaN or infinite at these parameters and inputs. Check "
            "the weights, the scale of X, and any domain."
        )
    return family.check(outputs)

"""Where Jacobian rows come from. F is JᵀJ over the number of observations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from fisherscope.execution.runner import Sums
from fisherscope.fisher.blocks import Block
from fisherscope.models.batch import Batch


@dataclass(frozen=True)
class Parameter:
    """One tensor of θ.

    Attributes:
        shape: As a matrix.
        row_bytes: At most what its block takes for each row.
    """

    name: str
    offset: int
    shape: tuple[int, int]
    row_bytes: int

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def columns(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def layer(self) -> str:
        return self.name.rpartition(".")[0] or self.name


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows of the Jacobian that are computed together.

    Attributes:
        whole: A batch of inputs.
        members: The inputs of it to run, shape (inputs,). One may appear several times.
        rows: Which of its rows each gives, shape (inputs, rows). -1 gives a row of zeros.
        start: How many rows the earlier pieces hold, where a pass has counted them.
    """

    whole: Batch
    members: Tensor
    rows: Tensor
    start: int = 0

    @property
    def batch(self) -> Batch:
        return self.whole.take(self.members)

    def only(self, chosen: Tensor) -> "Piece":
        """Return the rows at the flat indices `chosen`, one to an input."""
        members = self.members[chosen // self.rows.shape[1]]
        return Piece(self.whole, members, self.rows.flatten()[chosen, None])


@dataclass(frozen=True, eq=False)
class Jacobian:
    """A piece's rows.

    Attributes:
        blocks: By parameter index. One that is missing is zero.
        notes: What was learned on the way, in the terms of `fisher.notes`.
    """

    piece: Piece
    blocks: dict[int, Block]
    notes: Sums


Linearizer = Callable[[Piece], Jacobian]
# Given θ (draws, d) and a batch, yields for consecutive groups of draws Jᵀ, shape (group, d, rows),
# and the sum of its squared rounding errors, (group,). That is not measured if θ needs gradients.
# Each Jᵀ may overwrite the one before.
Columns = Callable[[Tensor, Batch], Iterator[tuple[Tensor, Tensor]]]


class Source(ABC):
    """A model bound to its inputs and family.

    Attributes:
        rounding: The relative precision of the derivatives.
        streamed: Whether reading the pieces again is costly.
        warnings: What every result should say.
    """

    parameters: list[Parameter]
    inputs: int
    observations: int
    rows: int
    family_name: str
    rounding: float
    device: torch.device
    warnings: list[str]
    streamed: bool = False
    sampled: bool = False

    @property
    def d(self) -> int:
        return self.parameters[-1].columns.stop

    @abstractmethod
    def current(self) -> Tensor: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def pieces(self) -> Iterator[Piece]:
        """Yield every row once, in the same order on each call."""

    @abstractmethod
    def linearizer(
        self, theta: Tensor | None, active: Collection[int] | None = None
    ) -> AbstractContextManager[Linearizer]:
        """Open the model at θ, for the blocks of the `active` parameters or of all."""

    def across_draws(self, thetas: Tensor) -> "DrawBatches | None":
        """Return a way to treat many draws such as `thetas` at once, if there is one."""
        return None


@dataclass(frozen=True)
class DrawBatches:
    """Jacobians of many draws at once.

    Attributes:
        engine: The name of the method.
        opened: Opens the model.
        batches: Yields the inputs, in batches of at most the given size.
        pair_bytes: The working memory for one draw and one input.
        warnings: What the result should say; it may grow as draws are made.
        factored: Whether the Jacobians are held as factors until their group's turn.
    """

    engine: str
    opened: Callable[[], AbstractContextManager[Columns]]
    batches: Callable[[int], Iterator[Batch]]
    pair_bytes: int
    warnings: list[str]
    differentiable: bool = False
    thread_safe: bool = False
    factored: bool = False

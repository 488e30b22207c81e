"""Where Jacobian rows come from. F is JᵀJ over the number of observations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from fisherscope.execution.runner import Notes
from fisherscope.families import Family
from fisherscope.fisher.blocks import Block, matrix_shape
from fisherscope.models.batch import Batch
from fisherscope.models.parameters import ScalarNames, group_parameters


@dataclass(frozen=True)
class Parameter:
    """One tensor of θ.

    Attributes:
        axes: Its own shape.
        row_bytes: At most what its block takes for each row.
        group: The user's name for its layer, in place of its module's.
    """

    name: str
    offset: int
    axes: tuple[int, ...]
    row_bytes: int
    group: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return matrix_shape(self.axes)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def columns(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def layer(self) -> str:
        return self.group or self.name.rpartition(".")[0] or self.name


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
        errors: A bound on the length of each column's error, shape (d,), if the source knows one.
        notes: What was learned on the way.
    """

    piece: Piece
    blocks: dict[int, Block]
    notes: Notes
    errors: Tensor | None = None


class OutputBatch(NamedTuple):
    """The float64 outputs (inputs, positions, k) of the inputs at `places`, on the CPU, unchecked.

    Attributes:
        scored: Which positions count, shape (inputs, positions), or None for all.
        targets: The outcome at each position, for a model that predicts its own inputs.
    """

    places: Tensor
    outputs: Tensor
    scored: Tensor | None = None
    targets: Tensor | None = None


Linearizer = Callable[[Piece], Jacobian]
# Given θ (draws, d) and a batch, yields for consecutive groups of draws Jᵀ, shape (group, d, rows),
# and the sum of its squared rounding errors, (group,). That is not measured if θ needs gradients.
# Each Jᵀ may overwrite the one before.
Columns = Callable[[Tensor, Batch], Iterator[tuple[Tensor, Tensor]]]


class Source(ABC):
    """A model bound to its inputs and family. Nothing above it asks what kind of model that is.

    Every θ is float64 on the CPU and holds the chosen parameters alone. None stands for `current`.

    Attributes:
        rounding: The relative precision of the derivatives.
        streamed: Whether reading the pieces again is costly.
        bounds: The lower and upper limits of θ, each shape (d,), if the model has any.
        by_differences: Whether a derivative costs many runs of the model.
        sampled: Whether the rows come from sampled labels.
        warnings: What every result should say.
    """

    parameters: list[Parameter]
    inputs: int
    observations: int
    rows: int
    family: Family
    rounding: float
    device: torch.device
    warnings: list[str]
    streamed: bool = False
    sampled: bool = False
    by_differences: bool = False
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    def held(self) -> dict[str, float]:
        """Return the scalar arguments that `params=` left out, for functions that name them."""
        return {}

    @property
    def d(self) -> int:
        return self.parameters[-1].columns.stop

    @property
    def has_inputs(self) -> bool:
        """False for a model that takes none, which counts as one input."""
        whole = self.stacked_inputs() if self.inputs == 1 else None
        return whole is None or any(tensor.numel() for tensor in whole.tensors)

    @property
    def names(self) -> Sequence[str]:
        """One for each entry of θ."""
        return ScalarNames({parameter.name: parameter.axes for parameter in self.parameters})

    @abstractmethod
    def outputs(self, thetas: Tensor | None = None) -> Tensor:
        """Return shape (draws, inputs, positions, k), in float64 on the CPU, unchecked.

        Gradients pass back to `thetas`, shape (draws, d), if it asks for them.
        """

    @abstractmethod
    def output_jacobians(self, theta: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, batch by batch, float64 outputs (inputs, positions·k) and their derivatives.

        Those have shape (inputs, positions·k, d).
        """

    def opened(self) -> AbstractContextManager[Callable[[Tensor], Tensor]]:
        """Return a context that gives `outputs` for many calls, with the model set up once."""
        return nullcontext(self.outputs)

    def output_batches(self, theta: Tensor) -> Iterator[OutputBatch]:
        """Yield `outputs` at one θ in batches, each with a graph of its own if θ asks for one."""
        yield OutputBatch(torch.arange(self.inputs), self.outputs(theta[None])[0])

    def distributions(self, theta: Tensor) -> Iterator[tuple[Batch, Distribution]]:
        """Yield what each batch predicts, if the model says so with torch distributions."""
        return iter(())

    def regroup(self, layers: Any) -> None:
        """Give parameters the layers that the user chose; see `group_parameters`."""
        keys = self._keys()
        groups = group_parameters(keys, {p.name: keys[p.name] for p in self.parameters}, layers)
        self.parameters = [replace(p, group=groups.get(p.name)) for p in self.parameters]

    def _keys(self) -> dict[str, int]:
        """Return what `matches` knows each parameter by, under each of its names."""
        return {parameter.name: place for place, parameter in enumerate(self.parameters)}

    @abstractmethod
    def stacked_inputs(self) -> Batch | None:
        """Return all the inputs as one batch, or None if they do not stack."""

    @abstractmethod
    def on_inputs(self, X: Any) -> "Source":
        """Return the same model on other inputs, given as its adapter would give them."""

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

    def tapes(self, *, wide: bool = False) -> "Tapes | None":
        """Return a way to multiply by F that needs no rows, if any. If `wide`, in float64."""
        return None

    def part(self, members: Sequence[Parameter]) -> "Source":
        """Return the same model with only these parameters chosen, for work at the current θ."""
        from fisherscope.fisher.sources.restricted import Restricted

        return Restricted(self, members)

    def unsampled(self) -> "Source":
        """Return the same source with all its rows, however many they are."""
        return self

    def hold_weights(self) -> Tensor | None:
        """Copy whatever training could change, and return the θ that stands for the copies."""
        return self.current().clone()

    def forward_operations(self) -> float:
        """Return about how many float32 operations the outputs at all the inputs take."""
        return 100.0 * self.inputs * self.d


class Tape(ABC):
    """One batch's recorded passes. Its J is exact, even where the source's rows are sampled.

    Attributes:
        size: The bytes that keeping it takes.
        warnings: What the result should say.
    """

    size: int
    warnings: list[str]

    @abstractmethod
    def add_product(self, total: Tensor, vector: Tensor) -> None:
        """Add JᵀJ·vector to `total`. Both are float64, shape (d,)."""

    @abstractmethod
    def add_score(self, total: Tensor, streams: Sequence[np.random.Generator]) -> None:
        """Add a random vector with covariance JᵀJ, given a stream for each input."""


@dataclass(frozen=True)
class Tapes:
    """Products with F from the model's own passes.

    Attributes:
        batches: Yields the inputs, in batches whose tapes fit in memory.
        opened: Opens the model at θ, to record tapes or to use them.
        batched: Whether a batch may hold more than one input.
    """

    batches: Callable[[], Iterator[Batch]]
    opened: Callable[[Tensor | None], AbstractContextManager[Callable[[Batch], Tape]]]
    batched: bool
    dtype: torch.dtype


@dataclass(frozen=True)
class DrawBatches:
    """Jacobians of many draws at once.

    Attributes:
        engine: The name of the method.
        opened: Opens the model.
        batches: Yields the inputs, in batches of at most the given size.
        pair_bytes: The working memory for one draw and one input.
        warnings: What the result should say; it may grow as draws are made.
        differentiable: Finds out whether gradients pass back to θ. By default they do not.
        factored: Whether the Jacobians are held as factors until their group's turn.
        bytes_to_share: From this size even a lone chunk is work enough for two threads.
    """

    engine: str
    opened: Callable[[], AbstractContextManager[Columns]]
    batches: Callable[[int], Iterator[Batch]]
    pair_bytes: int
    warnings: list[str]
    differentiable: Callable[[], bool] = bool
    thread_safe: bool = False
    factored: bool = False
    bytes_to_share: float = np.inf

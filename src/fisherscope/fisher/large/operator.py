"""F at fixed weights, as products, a diagonal and leading eigenpairs."""

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import TooLargeError
from fisherscope.core.seeds import KRYLOV_STARTS, generator
from fisherscope.core.spectra import ROUGH_CURVE
from fisherscope.execution import progress
from fisherscope.execution.memory import require_memory
from fisherscope.execution.runner import Runner
from fisherscope.fisher.blocks import TILE_ENTRIES
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.large.kronecker import diagonals
from fisherscope.fisher.large.products import fisher_products
from fisherscope.fisher.passes import Passes
from fisherscope.numerics.eigenpairs import RitzPairs, basis_size, leading_eigenpairs

# Hours on two cores.
_MOST_OPERATIONS = 1e15


class FrozenFisher:
    """Holds copies of the weights, so that training the model further changes nothing."""

    def __init__(self, engine: Engine) -> None:
        self.source, self._seed = engine.source, engine.seed
        self._passes = Passes(engine, self.source.hold_weights(), Runner())
        self._fisher = fisher_products(self._passes)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The model's, with those that the products so far have raised."""
        return (*self.source.warnings, *sorted(self._fisher.notes.warnings))

    @property
    def is_rough(self) -> bool:
        """Whether the products so far rest on derivatives that hold a solver's error."""
        return any(ROUGH_CURVE in route for route in self._fisher.notes.routes)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Return F·v for each of the real vectors (k, d)."""
        own = torch.from_numpy(np.require(vectors, np.float64, ["C", "W"]))
        return self._fisher(own.to(self.source.device)).cpu().numpy()

    def diagonal(self) -> Tensor:
        source = self.source
        if not source.sampled:
            return diagonals(self._passes).columns
        # A backward pass for each word of the vocabulary at each token, or two for each parameter.
        exact, forward = source.unsampled(), source.forward_operations()
        by_rows, by_products = exact.rows / source.inputs * forward, 3 * source.d * forward
        if min(by_rows, by_products) > _MOST_OPERATIONS:
            raise TooLargeError(
                f"The exact diagonal over this vocabulary takes {source.d:,} products with F, or "
                f"{exact.rows:,} backward passes. Choose fewer parameters with params=, or fewer "
                "tokens. Products and eigenpairs have no such limit."
            )
        if by_rows < by_products:
            return diagonals(Passes.local(exact, self._passes.theta)).columns
        found = []
        groups = torch.arange(source.d).split(max(1, min(64, TILE_ENTRIES // source.d)))
        for places in progress.track(groups, "Diagonal", len(groups)):
            units = torch.nn.functional.one_hot(places, source.d).to(source.device, torch.float64)
            found.append(torch.linalg.vecdot(self._fisher(units), units))
        return torch.cat(found)

    def eigenpairs(self, count: int) -> RitzPairs:
        d, dtype, device = self.source.d, self._fisher.dtype, self.source.device
        require_memory(
            d * (basis_size(d, count, dtype) * dtype.itemsize + 32 * count),
            job=f"Finding {count:,} eigenvectors of length {d:,}",
            remedy="Ask for fewer, or choose fewer parameters with params=.",
            device=device,
        )
        like, random = (
            torch.empty(d, dtype=dtype, device=device),
            generator(self._seed, KRYLOV_STARTS),
        )
        with progress.task("Eigenpairs") as advance:

            def multiply(vectors: Tensor) -> Tensor:
                advance(len(vectors))
                return self._fisher(vectors)

            return leading_eigenpairs(multiply, like, count, random)

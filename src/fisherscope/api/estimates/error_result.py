"""The generalisation error and its split, as the user sees them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from fisherscope.api.result import Result
from fisherscope.core.phrases import number
from fisherscope.render.summary import Summary


class Split(NamedTuple):
    """One value, or one array, for each part of the error."""

    total: Any
    irreducible: Any
    excess: Any


@dataclass(frozen=True, repr=False, eq=False)
class GeneralizationError(Result):
    """E_δ(q|z) in nats, as a mean over the inputs. This is a result, not an exception.

    Attributes:
        delta: Which divergence measures the error.
        total: ⟨D_δ(p, q)⟩, equal to `irreducible + excess`.
        irreducible: The error of the δ-estimate, which no prediction avoids.
        excess: What q adds to that.
        per_input: The three, each with one value an input.
        standard_errors: The Monte Carlo error of the three; zero unless the posterior is sampled.
        kind: "exact", or "estimate" for a sampled posterior.
        normalized: Whether the split is about the best distribution or the best measure.
        warnings: What to know before trusting it.
    """

    delta: float
    total: Any
    irreducible: Any
    excess: Any
    per_input: Split
    standard_errors: Split
    kind: str
    normalized: bool
    warnings: tuple[str, ...]

    @property
    def standard_error(self) -> float:
        """The Monte Carlo error of `total`."""
        return self.standard_errors.total

    def _fields(self) -> dict[str, Any]:
        return {
            "delta": self.delta,
            "kind": self.kind,
            "normalized": self.normalized,
            "total": self.total,
            "irreducible": self.irreducible,
            "excess": self.excess,
            "standard_error": self.standard_error,
            "standard_errors": self.standard_errors._asdict(),
            "inputs": math.prod(self.per_input.total.shape),
            "warnings": self.warnings,
        }

    def _summary(self) -> Summary:
        width = 2 if self.kind == "exact" else 3
        rows = [
            [
                part,
                number(getattr(self, part).item(), 6),
                number(getattr(self.standard_errors, part), 2),
            ]
            for part in ("irreducible", "excess", "total")
        ]
        inputs = math.prod(self.per_input.total.shape)
        title = f"Generalisation error, δ = {self.delta:g}"
        notes = [] if self.normalized else ["The split is about the best positive measure."]
        return Summary(
            title + (f", mean over {inputs:,} inputs" if inputs > 1 else ""),
            ["part", "nats", "standard error"][:width],
            [row[:width] for row in rows],
            notes,
            self.warnings,
        )

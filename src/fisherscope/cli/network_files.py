"""The effective dimension of a network in files: the work of `fisherscope dimension`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fisherscope.api.dimensions.dimension import answer
from fisherscope.api.dimensions.dimension_result import EffectiveDimension, build_result
from fisherscope.api.dimensions.layers import Layers, layer_table
from fisherscope.api.prepare import prepare
from fisherscope.core import strict_json
from fisherscope.core.arguments import whole_number
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.formula import Scale
from fisherscope.dimension.measure import Request
from fisherscope.execution.random_state import random_state_kept
from fisherscope.execution.runner import Runner
from fisherscope.families.names import as_family
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.io.networks.network import NetworkFiles
from fisherscope.models.session import usable_device


@dataclass(frozen=True)
class NetworkDimension:
    """The result at every n, and a table of layers for each n if they were asked for."""

    whole: EffectiveDimension
    tables: tuple[Layers, ...]

    def to_json(self) -> str:
        fields = self.whole.to_dict() | {"warnings": self._warnings()}
        if self.tables:
            rows = [{"n": t.whole.n} | vars(layer) for t in self.tables for layer in t.layers]
            fields["layers"] = rows
        return strict_json.dumps(fields)

    def __str__(self) -> str:
        tables = [replace(t, whole=replace(t.whole, warnings=())) for t in self.tables]
        return "\n\n".join(map(str, (self.whole, *tables)))

    def picture(self, kind: str) -> bytes:
        from matplotlib import pyplot

        from fisherscope.render.figures import image

        figure = (self.tables[-1] if self.tables else self.whole).plot()
        pyplot.close(figure)
        return image(figure, kind)

    def _warnings(self) -> list[str]:
        own = (text for t in self.tables for text in t.warnings if text not in t.whole.warnings)
        return [*self.whole.warnings, *dict.fromkeys(own)]


def measure_files(
    files: NetworkFiles,
    *,
    family: str | None,
    params: list[str] | None,
    device: str | None,
    max_rank: int | None,
    scale: str,
    gamma: float,
    n: Any,
    tolerance: float | None,
    seconds: float | None,
    layers: bool,
    seed: int,
) -> NetworkDimension:
    """Check the options, load the network, and measure the whole and its layers in one pass."""
    request = Request(n, Scale(scale, gamma), Effort(tolerance, seconds=seconds), layers=layers)
    seed = whole_number("seed", seed, least=0)
    options: dict[str, Any] = {
        "family": None if family is None else as_family(family).name,
        "device": None if device is None else usable_device(device),
        "max_rank": MAX_RANK if max_rank is None else whole_number("max_rank", max_rank),
    }
    notes: list[str] = []
    # Seeded, so that a factory whose weights are random gives the same result on every run.
    with random_state_kept(seed), files.opened(notes) as (model, X):
        engine = prepare(model, X, params=params, seed=seed, **options)
        engine.source.warnings[:0] = notes
        sizes, (spectrum, readings) = request.sizes(engine), answer(engine, request, Runner())
    each = zip(sizes.flat, readings, strict=True) if layers else ()
    tables = (layer_table(build_result(spectrum, np.array(n), request.scale, [x])) for n, x in each)
    return NetworkDimension(build_result(spectrum, sizes, request.scale, readings), tuple(tables))

"""The layers of a language model, each by products over the whole vocabulary."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fisherscope.core.spectra import POINT, Layer
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.reading import LayerReadings, Reading, read_layer
from fisherscope.execution.progress import track
from fisherscope.execution.runner import Runner, Scoped
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.exact.spectrum import parameters_by_layer
from fisherscope.fisher.large.anytime import LogDets


def layers_one_by_one(
    engine: Engine,
    kappas: Sequence[float],
    unit: float,
    unit_error: float,
    effort: Effort,
    runner: Runner,
) -> tuple[tuple[Layer, ...], list[tuple[LayerReadings, ...]]]:
    """Measure each layer as a model of its own, where one pass cannot give their spectra.

    Args:
        unit: The whole model's mean eigenvalue, whose relative error is `unit_error`.
        effort: Its seconds are for all the layers together.

    Returns:
        The layers, and for each κ their readings.
    """
    groups, layers, found = parameters_by_layer(engine.source), [], []
    seconds = effort.seconds and effort.seconds / len(groups)
    for name, members in track(groups.items(), "Layers", len(groups)):
        part = Engine(engine.source.part(members), max_rank=engine.max_rank, seed=engine.seed)
        scoped = Scoped(runner, f"layer {name}")
        dets = LogDets(part, tolerance=effort.tolerance, seconds=seconds, runner=scoped)
        common = dets.at([kappa / unit for kappa in kappas])
        trace = float(dets.spectra.traces[0]) or 1.0
        own = dets.at([kappa * part.d / trace for kappa in kappas])
        layers.append(layer := Layer(name, part.d, replace(dets.spectra, warnings=())))
        rows, readings = part.source.unsampled().rows, []
        for kappa, *ends in zip(kappas, own, common, strict=True):
            pair = read_layer(layer, POINT, rows, unit, kappa)
            readings.append(
                pair
                and (
                    _with_ends(pair[0], *ends[0][:4], error=dets.trace_error),
                    _with_ends(pair[1], *ends[1][:4], error=unit_error),
                )
            )
        found.append(readings)
    return tuple(layers), list(zip(*found, strict=True))


def _with_ends(
    reading: Reading, value: float, lower: float, upper: float, kind: str, *, error: float
) -> Reading:
    """log det(I + cF) is concave in c, so it moves by no greater a share than the trace does."""
    nats, highest = math.log(reading.resolution), upper / (1 - error) if error < 1 else math.inf
    return replace(
        reading,
        kind="interval" if error else kind,
        value=value / nats,
        lower=lower / (1 + error) / nats,
        upper=highest / nats,
    )

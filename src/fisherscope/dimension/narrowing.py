"""Guaranteed bounds at the current parameters, narrowed to a 95% interval."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from fisherscope.dimension.measure import Request
from fisherscope.dimension.reading import Reading
from fisherscope.execution.runner import Runner, Scoped
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.large import quadrature

# What to aim for when only a time is given: more than any run reaches.
_FINEST = 1e-4


def narrow(
    engine: Engine, request: Request, readings: Sequence[Reading], mean_trace: float, runner: Runner
) -> list[Reading]:
    """Run Lanczos quadrature for each bound that misses the tolerance, if one or a time was given.

    The readings share the time evenly, and time that one leaves passes to the rest.
    """
    tolerance, seconds = request.effort.tolerance, request.effort.seconds
    if not (tolerance or seconds) or request.domain is not None or engine.sampled:
        return list(readings)
    aim = tolerance or _FINEST
    results = list(readings)
    wide = [i for i, reading in enumerate(readings) if reading.relative_half_width > aim]
    start = time.monotonic()
    for position, index in enumerate(wide):
        reading, share = readings[index], None
        if seconds is not None:
            share = (seconds - (time.monotonic() - start)) / (len(wide) - position)
            if share <= 0:
                break
        nats = math.log(reading.resolution)
        interval = quadrature.log_det_interval(
            engine,
            reading.resolution * engine.d / mean_trace,
            guaranteed=(reading.lower * nats, reading.upper * nats),
            tolerance=aim,
            seconds=share,
            seed=engine.seed,
            runner=Scoped(runner, f"log det at {reading.resolution!r} to {aim!r}"),
        )
        value, lower, upper = (x / nats for x in (interval.value, interval.lower, interval.upper))
        results[index] = replace(reading, kind="interval", value=value, lower=lower, upper=upper)
    return results

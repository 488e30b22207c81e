"""The dimension at the current parameters from log-determinants, with no whole spectrum."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fisherscope.core.spectra import POINT, ROUGH_CURVE, Sample, Setting, Spectra
from fisherscope.dimension.layers import layers_one_by_one
from fisherscope.dimension.measure import Request, setting_of
from fisherscope.dimension.reading import LayerReadings, Reader, Reading
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.large.anytime import LogDets
from fisherscope.fisher.large.bracket import LogDet, factorised, layer_spectra
from fisherscope.fisher.passes import Passes

Answer = tuple[Sample, Setting, list[Reading]]


def narrowed(engine: Engine, request: Request, runner: Runner) -> Answer:
    """Work from cheap to costly, until each value is within the tolerance."""
    kappas, effort = request.scale.resolutions(request.sizes(engine)), request.effort
    one_by_one = request.layers and engine.sampled
    if one_by_one and effort.seconds:
        effort = replace(effort, seconds=effort.seconds / 2)
    dets = LogDets(
        engine, tolerance=effort.tolerance, seconds=effort.seconds, runner=runner, normalised=True
    )
    found, spectra = dets.at(kappas), dets.spectra
    by_layer: list[tuple[LayerReadings, ...]] = [()] * len(kappas)
    if one_by_one and (unit := float(spectra.traces[0]) / engine.d):
        layers, by_layer = layers_one_by_one(engine, kappas, unit, dets.trace_error, effort, runner)
        spectra = replace(spectra, layers=layers)
    elif request.layers and not engine.sampled:
        layers = layer_spectra(Passes(engine, None, runner), engine.max_rank)
        spectra = replace(spectra, layers=layers)
    sample, setting, readings = _answer(engine, request, spectra, kappas, found)
    readings = [
        replace(reading, shortfall=dets.shortfall(reading.resolution), layers=each)
        for reading, each in zip(readings, by_layer, strict=True)
    ]
    return sample, setting, readings


def values_alone(engine: Engine, request: Request, runner: Runner) -> Answer:
    """Take a Cholesky factor for each n in place of the eigenvalues."""
    kappas = request.scale.resolutions(request.sizes(engine))
    bracket = factorised(Passes(engine, None, runner), kappas)
    found = [bracket.at(bracket.scale(kappa)) for kappa in kappas]
    return _answer(engine, request, bracket.spectra(), kappas, found)


def _answer(
    engine: Engine,
    request: Request,
    spectra: Spectra,
    kappas: Sequence[float],
    found: Sequence[LogDet],
) -> Answer:
    sample = Sample.even(POINT, spectra)
    setting = setting_of(engine, request, request.effort.tolerance, evaluations=1)
    if engine.sampled:
        setting = replace(setting, sampled=False, rows=engine.source.unsampled().rows)
    reader, readings = Reader(sample, setting.d, setting.rows), []
    for kappa, log_det in zip(kappas, found, strict=True):
        reading = replace(reader.read(kappa), narrowed=True)
        if spectra.ceilings is not None:
            slack = reading.value - reading.lower
            reading = _updated(reading, log_det, setting)
            if ROUGH_CURVE in spectra.engine:
                # The known eigenvalues show how far a solver's error reaches, but not all of it.
                lower, upper = max(reading.lower - slack, 0.0), reading.upper + slack
                reading = replace(reading, kind="estimate", lower=lower, upper=upper)
        readings.append(reading)
    return sample, setting, readings


def _updated(reading: Reading, found: LogDet, setting: Setting) -> Reading:
    value, lower, upper = (nats / math.log(reading.resolution) for nats in found[:3])
    reading = replace(reading, kind=found.kind, value=value, lower=lower, upper=upper)
    # No eigenvalue of κF̂ exceeds κd, and each adds to this count at least in that proportion.
    least = found.lower / (1 + math.log1p(reading.resolution * setting.d))
    if found.resolved is None:
        return replace(reading, determined=max(reading.determined, least))
    # Each resolved direction is determined by a half or more, and the others make up for the rest.
    count = float(found.resolved)
    return replace(reading, resolved=count, determined=count, noise_allowance=0, lower_counts=False)

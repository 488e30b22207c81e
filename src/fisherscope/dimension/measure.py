"""What is asked about a model's dimension, and the spectra that answer it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError
from fisherscope.core.spectra import AUTO, DRAWS, INTEGRALS, POINT, Sample, Setting
from fisherscope.dimension.blocks import spectra_at
from fisherscope.dimension.effort import Effort
from fisherscope.dimension.formula import Scale, sample_sizes
from fisherscope.domains.ball import Ball
from fisherscope.domains.box import Box
from fisherscope.domains.draws import Draws
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

NO_INPUTS = (
    "n defaults to the number of inputs, and the model has no inputs to count. Pass the number of "
    "observations as n=."
)


@dataclass
class Request:
    """The options that do not concern the model, checked before any costly work."""

    n: Any
    scale: Scale
    effort: Effort
    domain: Box | Ball | Draws | None = None
    method: str = AUTO
    layers: Any = False

    def __post_init__(self) -> None:
        one_of("method", self.method, (AUTO, *INTEGRALS))
        if self.n is not None:
            self.n = sample_sizes(self.n)
            self.scale.resolutions(self.n)
        if not (self.is_grouped or isinstance(self.layers, bool | np.bool_)):
            raise InputError(
                f"layers={self.layers!r} is not True or False, a dict from each group's name to "
                "its parameters, or a function of a parameter's name. To select, use params=."
            )
        if not isinstance(self.domain, Box | Ball | Draws | None):
            raise InputError(
                f"domain is a {type(self.domain).__name__}. Pass fs.Box(low, high), "
                "fs.Ball(radius), fs.Draws(thetas), or None for the current parameters."
            )
        integrates = isinstance(self.domain, Box | Ball)
        if integrates and self.layers:
            raise InputError("layers=True needs the current parameters or Draws. Change domain=.")
        if not integrates and (self.method != AUTO or self.effort.budget is not None):
            raise InputError(
                "method= and budget= are for integrals. Pass a Box or Ball as domain=."
            )

    @property
    def is_grouped(self) -> bool:
        """Whether `layers` says which parameters go together."""
        is_function = callable(self.layers) and not isinstance(self.layers, nn.Module)
        return is_function or (isinstance(self.layers, Mapping) and len(self.layers) > 0)

    def sizes(self, engine: Engine) -> np.ndarray:
        """Return n, which defaults to the number of observations."""
        if self.n is not None:
            return self.n
        observations = default_size(engine)
        try:
            self.scale.resolution(engine.observations)
        except InputError as error:
            raise InputError(f"n defaults to the number of inputs, and {error}") from None
        return observations


def default_size(engine: Engine) -> np.ndarray:
    """Return the n of a call that names none: the number of observations."""
    if not engine.source.has_inputs:
        raise InputError(NO_INPUTS)
    return sample_sizes(engine.observations)


def measure(engine: Engine, request: Request, runner: Runner) -> tuple[Sample, Setting]:
    """Do the costly step: find the spectra over the domain."""
    domain, effort, tolerance = request.domain, request.effort, request.effort.tolerance
    if domain is None:
        sample = Sample.even(POINT, engine.spectra(layers=bool(request.layers), runner=runner))
        evaluations = 1
    elif isinstance(domain, Draws):
        thetas = domain._rows(engine.d)
        sample = Sample.even(DRAWS, spectra_at(engine, runner, thetas, layers=bool(request.layers)))
        evaluations = len(thetas)
    else:
        # Imported here because SciPy's statistics take most of a second to load.
        from fisherscope.dimension.integral.choice import integrate

        kappas = request.scale.resolutions(request.sizes(engine))
        tolerance = effort.integral_tolerance
        sample, evaluations = integrate(engine, domain, kappas, request.method, effort, runner)
    return sample, setting_of(engine, request, tolerance, evaluations)


def setting_of(
    engine: Engine, request: Request, tolerance: float | None, evaluations: int
) -> Setting:
    return Setting(
        d=int(engine.d),
        inputs=int(engine.inputs) if engine.source.has_inputs else 0,
        observations=int(engine.observations),
        rows=int(engine.rows),
        max_rank=int(engine.max_rank),
        family=engine.family_name,
        sampled=bool(engine.sampled),
        domain="current parameters" if request.domain is None else repr(request.domain),
        seed=engine.seed,
        scale=request.scale.name,
        gamma=request.scale.gamma,
        tolerance=tolerance,
        evaluations=evaluations,
    )

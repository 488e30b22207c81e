"""One measurement of a model over a domain: its checked options, its runner and its spectrum."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fisherscope.api.dimensions.spectrum import Spectrum
from fisherscope.core.arguments import one_of, real_number, whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.seeds import generator
from fisherscope.core.survey import AUTO, DRAWS, INTEGRALS, POINT, Sample, Setting
from fisherscope.dimension.blocks import spectra_at
from fisherscope.dimension.reading import Reading
from fisherscope.dimension.scales import Scale, sample_sizes
from fisherscope.domains.ball import Ball, BallRegion
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.draws import Draws
from fisherscope.execution.progress import task
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine

_DEFAULT_TOLERANCE = 0.01


@dataclass
class Job:
    """The options that do not concern the model, checked before any costly work."""

    has_inputs: bool
    n: Any
    domain: Any
    scale: Scale
    seed: int
    tolerance: float | None
    method: str
    budget: int | None
    seconds: float | None
    checkpoint: Any
    client: Any
    layers: bool = False

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed, least=0)
        one_of("method", self.method, (AUTO, *INTEGRALS))
        if self.n is not None:
            self.n = sample_sizes(self.n)
            for n in self.n.flat:
                self.scale.resolution(n)
        if self.tolerance is not None:
            self.tolerance = real_number("tolerance", self.tolerance, above=0)
        if self.budget is not None:
            self.budget = whole_number("budget", self.budget)
        if self.seconds is not None:
            self.seconds = real_number("seconds", self.seconds, above=0)
        if not isinstance(self.layers, bool | np.bool_):
            raise InputError(f"layers={self.layers!r} is not True or False. Select with params=.")
        if not isinstance(self.domain, Box | Ball | Draws | None):
            raise InputError(
                f"domain is a {type(self.domain).__name__}. Pass fs.Box(low, high), "
                "fs.Ball(radius), fs.Draws(thetas), or None for the current parameters."
            )
        if self._integrates and self.layers:
            raise InputError("layers=True needs the current parameters or Draws. Change domain=.")
        if not self._integrates and (self.method != AUTO or self.budget is not None):
            raise InputError(
                "method= and budget= are for integrals. Pass a Box or Ball as domain=."
            )

    def sizes(self, engine: Engine) -> np.ndarray:
        """Return n, which defaults to the number of observations."""
        if self.n is not None:
            return self.n
        try:
            self.scale.resolution(engine.observations)
        except InputError as error:
            raise InputError(f"n defaults to the number of inputs, and {error}") from None
        return sample_sizes(engine.observations)

    @contextmanager
    def runner(self, engine: Engine) -> Iterator[Runner]:
        """Yield what runs the parts: this process or a cluster, with or without a checkpoint."""
        with ExitStack() as stack:
            runner = Runner()
            if self.client is not None:
                from fisherscope.execution.cluster import ClusterRunner

                runner = stack.enter_context(closing(ClusterRunner(self.client)))
            if self.checkpoint is not None:
                from fisherscope.io.checkpoint import CheckpointRunner, checkpoint_folder

                folder = checkpoint_folder(self.checkpoint)
                runner = CheckpointRunner(runner, folder, self._identity(engine))
            yield runner

    def spectrum(self, engine: Engine, runner: Runner) -> Spectrum:
        """Do the costly step."""
        tolerance = self.tolerance
        if self._integrates:
            if tolerance is None and self.budget is None and self.seconds is None:
                tolerance = _DEFAULT_TOLERANCE
            sample, evaluations = self._integral(engine, runner, tolerance)
        elif self.domain is None:
            sample = Sample.even(POINT, engine.spectra(layers=self.layers, runner=runner))
            evaluations = 1
        else:
            thetas = self.domain._rows(engine.d)
            sample = Sample.even(DRAWS, spectra_at(engine, runner, thetas, layers=self.layers))
            evaluations = len(thetas)
        setting = Setting(
            d=int(engine.d),
            # An adapter may supply the inputs that its model was fitted on.
            inputs=int(engine.inputs) if self.has_inputs or engine.inputs > 1 else 0,
            observations=int(engine.observations),
            rows=int(engine.rows),
            max_rank=int(engine.max_rank),
            family=engine.family_name,
            sampled=bool(engine.sampled),
            domain="current parameters" if self.domain is None else repr(self.domain),
            seed=self.seed,
            scale=self.scale.name,
            gamma=self.scale.gamma,
            tolerance=tolerance,
            evaluations=evaluations,
        )
        return Spectrum(sample, setting)

    def narrowed(
        self, engine: Engine, runner: Runner, spectrum: Spectrum, readings: list[Reading]
    ) -> list[Reading]:
        """Narrow bounds at the current parameters, if a tolerance or a time was given."""
        asked = self.tolerance is not None or self.seconds is not None
        if not asked or self.domain is not None or readings[0].kind != "bounds" or engine.sampled:
            return readings
        from fisherscope.dimension.narrowing import narrowed

        return narrowed(
            engine,
            readings,
            spectrum.mean_trace,
            tolerance=self.tolerance,
            seconds=self.seconds,
            seed=self.seed,
            runner=runner,
        )

    @property
    def _integrates(self) -> bool:
        return isinstance(self.domain, Box | Ball)

    def _integral(
        self, engine: Engine, runner: Runner, tolerance: float | None
    ) -> tuple[Sample, int]:
        # Imported here because SciPy's statistics take most of a second to load.
        from fisherscope.dimension.integral.budget import Budget
        from fisherscope.dimension.integral.choice import default_evaluations, integrate
        from fisherscope.dimension.integral.problem import Integral

        if isinstance(self.domain, Box):
            region: Any = BoxRegion(self.domain, engine.d)
        else:
            region = BallRegion(self.domain, engine.current())
        evaluations = self.budget or (math.inf if self.seconds else default_evaluations(engine))
        resolutions = tuple(self.scale.resolution(float(n)) for n in self.sizes(engine).flat)
        with task("Integrating", None if tolerance else self.budget) as advance:
            budget = Budget(evaluations, self.seconds or math.inf, advance)
            problem = Integral(
                engine, region, resolutions, tolerance or 0, self.seed, budget, runner
            )
            return integrate(problem, self.method), budget.spent

    def _identity(self, engine: Engine) -> dict[str, str]:
        return {
            "model, parameters, data or family": engine.fingerprint(),
            "domain": hashlib.sha256(self._domain_bytes(engine.d)).hexdigest(),
            "seed": str(self.seed),
            "max_rank": str(engine.max_rank),
            "layers": str(self.layers),
        }

    def _domain_bytes(self, d: int) -> bytes:
        if isinstance(self.domain, Draws):
            return self.domain.thetas.tobytes()
        if not isinstance(self.domain, Box):
            return repr(self.domain and self.domain.radius).encode()
        # A function has no stable hash, so a constraint is known by its verdicts.
        region = BoxRegion(self.domain, d)
        probes = torch.from_numpy(generator(0).standard_normal((min(2**14, 2**24 // d + 1), d)))
        verdicts = region.allows(region.place(probes)).tobytes() if region.constrained else b""
        return np.array(self.domain._limits(d)).tobytes() + verdicts

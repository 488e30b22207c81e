"""The verbs for effective dimension."""

from collections.abc import Mapping
from typing import Any

from fisherscope.api.comparison import Comparison
from fisherscope.api.dimension_result import EffectiveDimension
from fisherscope.api.prepare import prepare
from fisherscope.api.spectrum import Spectrum
from fisherscope.core.survey import DRAWS, POINT, Sample, Setting
from fisherscope.dimension.scales import Scale
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.render.progress import showing_progress


@showing_progress()
def fisher_spectrum(
    model: Any,
    X: Any = None,
    *,
    family: Any = None,
    domain: Any = None,
    scale: str = "berezniuk",
    gamma: float = 1.0,
    params: Any = None,
    layers: bool = False,
    max_rank: int = MAX_RANK,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> Spectrum:
    """Return the eigenvalues of the Fisher matrix."""
    chosen = Scale(scale, gamma)
    engine = prepare(
        model, X, family=family, params=params, device=device, max_rank=max_rank, seed=seed
    )
    spectra = engine.spectra(None if domain is None else domain.rows(engine.d), layers=layers)
    setting = Setting(
        engine.d,
        0 if X is None and engine.inputs <= 1 else engine.inputs,
        engine.observations,
        engine.rows,
        engine.max_rank,
        engine.family_name,
        engine.sampled,
        "current parameters" if domain is None else repr(domain),
        seed,
        chosen.name,
        chosen.gamma,
        tolerance,
        len(spectra.traces),
    )
    return Spectrum(Sample.even(POINT if domain is None else DRAWS, spectra), setting)


def effective_dimension(
    model: Any, X: Any = None, *, n: Any = None, **options: Any
) -> EffectiveDimension:
    """Return the effective dimension at n."""
    return fisher_spectrum(model, X, **options).effective_dimension(n)


def compare(models: Mapping[Any, Any], X: Any = None, **options: Any) -> Comparison:
    """Return the effective dimension of each model."""
    return Comparison({name: effective_dimension(m, X, **options) for name, m in models.items()})

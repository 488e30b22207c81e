"""From the arguments that every verb shares to an engine."""

from typing import Any

import torch

from fisherscope.adapters.adapted import adapt
from fisherscope.domains.draws import Draws
from fisherscope.families.names import as_family
from fisherscope.fisher.engine import MAX_RANK, Engine, build_engine
from fisherscope.models.isolation import unborrowed
from fisherscope.models.rows import require_own_family


@unborrowed()
def prepare(
    model: Any,
    X: Any = None,
    *,
    family: Any = None,
    params: Any = None,
    device: Any = None,
    max_rank: int = MAX_RANK,
    seed: int = 0,
    domain: Any = None,
) -> Engine:
    """Translate another framework's model if need be, and return its engine."""
    adapted = adapt(model, X, family)
    known = adapted.family
    if family is not None and known is not None and adapted.readout is None:
        # The outputs are the adapter's, so the user cannot know what they mean.
        require_own_family(as_family(family).name, as_family(known).name)
        family = None if isinstance(family, str) else family
    engine = build_engine(
        adapted.model,
        adapted.X,
        family=known if family is None else family,
        params=adapted.selection(params),
        device=device,
        max_rank=max_rank,
        seed=seed,
        readout=adapted.readout,
        methods=adapted.methods,
        # Draws may lie far from the current parameters, as where units saturate.
        typical=torch.tensor(domain.thetas[-1]) if isinstance(domain, Draws) else None,
    )
    engine.source.warnings[:0] = adapted.warnings
    return engine

"""A model's outputs at many θ, and the probabilities of its outcomes if they are finitely many."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from fisherscope.circuits.model import CircuitModel
from fisherscope.core.errors import FisherscopeError, InputError, UnsupportedError
from fisherscope.families import Bernoulli, Categorical, Family, Probabilities
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.sources.module import ModuleSource
from fisherscope.fisher.sources.rows import RowSource
from fisherscope.models.batch import Batch
from fisherscope.models.session import Session

_PAIRS_AT_ONCE = 2**15


def has_classes(engine: Engine) -> bool:
    """Return whether `class_logs` serves this model."""
    source = engine.source
    if isinstance(source, RowSource):
        return isinstance(source.model, CircuitModel)
    assert isinstance(source, ModuleSource)
    return isinstance(source.measurement.family, Categorical | Bernoulli | Probabilities)


def class_logs(engine: Engine, thetas: Tensor) -> Tensor:
    """Return log probabilities, shape (draws, inputs, answers, classes).

    An input's answers are independent: its positions, labels or a circuit's experiments.
    """
    if not has_classes(engine):
        raise UnsupportedError(
            f"This needs the probabilities of finitely many outcomes, and a model of the family "
            f'{engine.family_name!r} does not give them. Return "categorical" or "bernoulli" '
            'logits or "probabilities", with one row of X for each trial.'
        )
    source = engine.source
    if isinstance(source, RowSource):
        assert isinstance(source.model, CircuitModel)
        tables = source.model.probabilities(thetas, *(source.whole.args or (None,)))
        width = max(table.shape[-1] for table in tables)
        return torch.stack([pad(t, (0, width - t.shape[-1])) for t in tables], dim=2).cpu().log()
    assert isinstance(source, ModuleSource)
    return _log_probabilities(source.measurement.family, outputs_at(source, thetas))


def outputs_at(source: ModuleSource, thetas: Tensor) -> Tensor:
    """Return checked float64 outputs, shape (draws, inputs, positions, k)."""
    found = []

    def one(session: Session, batch: Batch, theta: Tensor) -> Tensor:
        with replaced(session, theta):
            return source.measurement.outputs(session, session.arguments(batch))

    with running(source) as session:
        for batch in source.batches(_PAIRS_AT_ONCE):
            chunks = thetas.split(max(1, _PAIRS_AT_ONCE // len(batch)))
            found.append(torch.cat([_mapped(partial(one, session, batch), c) for c in chunks]))
    outputs = torch.cat(found, dim=1).double().cpu()
    source.measurement.check(outputs)
    return outputs


@contextmanager
def running(source: ModuleSource) -> Iterator[Session]:
    """Open the model for forward passes, and report its own failures as bad input."""
    try:
        with source.model.session() as session, torch.no_grad():
            yield session
    except (FisherscopeError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"The model fails inside the domain, with {type(error).__name__}: {error}. Keep the "
            "domain to parameters at which it runs."
        ) from error


@contextmanager
def replaced(session: Session, theta: Tensor) -> Iterator[None]:
    model = session.model
    pieces = theta.to(model.device, model.dtype, copy=True).split([s.numel() for s in model.shapes])
    with session.replacing({i: pieces[i].reshape(shape) for i, shape in enumerate(model.shapes)}):
        yield


def _mapped(one: Callable[[Tensor], Tensor], thetas: Tensor) -> Tensor:
    try:
        return torch.vmap(one)(thetas)
    except Exception:  # Whatever vmap cannot do is done one draw at a time.
        return torch.stack([one(theta) for theta in thetas])


def _log_probabilities(family: Family, outputs: Tensor) -> Tensor:
    if isinstance(family, Categorical):
        return outputs.log_softmax(dim=-1)
    if isinstance(family, Bernoulli):
        return logsigmoid(torch.stack([-outputs, outputs], dim=-1)).flatten(2, 3)
    if outputs.shape[-1] == 1:
        outputs = torch.cat([1 - outputs, outputs], dim=-1)
    # The family accepts what rounding does to probabilities; a search must not profit from it.
    outputs = outputs.clamp_min(0)
    return (outputs / outputs.sum(dim=-1, keepdim=True)).log()

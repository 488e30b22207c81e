"""A model's outputs at many θ, and the probabilities of its outcomes if they are finitely many."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from fisherscope.core.errors import UnsupportedError
from fisherscope.families import Bernoulli, Categorical, Family, Probabilities
from fisherscope.families.base import check_outputs
from fisherscope.fisher.engine import Engine


def has_classes(engine: Engine) -> bool:
    """Return whether `class_logs` serves this model."""
    return isinstance(engine.source.family, Categorical | Bernoulli | Probabilities)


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
    return _log_probabilities(engine.source.family, outputs_at(engine, thetas))


def outputs_at(engine: Engine, thetas: Tensor) -> Tensor:
    """Return checked outputs, shape (draws, inputs, positions, k)."""
    outputs = engine.source.outputs(thetas.detach())
    check_outputs(engine.source.family, outputs)
    return outputs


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

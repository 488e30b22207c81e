"""log p(y | θ) for a model of any size, a batch at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Family, Gaussian
from fisherscope.families.base import check_outputs
from fisherscope.families.glm import PowerVariance, Weighted, split_weights, unit_family
from fisherscope.families.likelihoods import observed, repeats
from fisherscope.fisher.sources.base import OutputBatch, Source
from fisherscope.numerics.real_arrays import as_float64, real_array


class LogLikelihood:
    """A model and its outcomes, checked against each other.

    Args:
        y: One row an input, or None for a model whose inputs hold their own targets.
        precisions: What divides each input's Gaussian noise variance, where a fit has weights.

    Attributes:
        value: At the current parameters.
        repeats: How many observations of each input y holds, shape (inputs,).
        size: The number of values in y that count.
    """

    def __init__(self, source: Source, y: Any, precisions: np.ndarray | None = None) -> None:
        _require_normalised(source)
        self._source, self._y = source, None
        self.repeats, self.size = torch.ones(source.inputs, dtype=torch.float64), 0
        self.value = self._constant = 0.0
        for batch in source.output_batches(source.current()):
            check_outputs(source.family, batch.outputs)
            if self._y is None and batch.targets is None:
                self._y = self._checked(batch, y)
            elif y is not None and batch.targets is not None:
                raise InputError("A language model predicts the tokens of X itself. Leave y out.")
            outputs, values = self._pairs(batch)
            self.value += float(source.family.log_likelihood(outputs, values).sum())
            self.size += values.numel()
            if precisions is not None:
                own = torch.tensor(precisions)[batch.places.cpu()]
                self._constant += _for_precisions(source.family, outputs, own)
        self.value += self._constant
        if not math.isfinite(self.value):
            raise InputError(
                "At these parameters the model gives y a probability of zero, or none at all. "
                "Check the fit, and that y and family= belong to it."
            )

    def with_gradient(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the value at θ, which is not finite where the model fails, and its gradient."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = theta.clone().requires_grad_()
            total, gradient = self._constant, torch.zeros_like(leaf)
            for term in self._terms(leaf):
                total += float(term.detach())
                if term.requires_grad:
                    gradient += torch.autograd.grad(term, leaf, materialize_grads=True)[0]
        return total, gradient

    def _terms(self, theta: Tensor) -> Iterator[Tensor]:
        for batch in self._source.output_batches(theta):
            yield self._source.family.log_likelihood(*self._pairs(batch)).sum()

    def _checked(self, first: OutputBatch, y: Any) -> Tensor:
        source = self._source
        if y is None:
            raise InputError("The evidence is the probability of the outcomes. Pass them as y.")
        if first.scored is None:
            like = first.outputs[:1].expand(source.inputs, -1, -1)
            values = observed(source.family, like, y)
            self.repeats = repeats(source.family, source.inputs, values)
            return values
        values = as_float64(real_array("y", y)).detach().cpu()
        if values.ndim != 2 or len(values) != source.inputs:
            raise InputError(
                f"y has shape {tuple(values.shape)}, and the model predicts each token of "
                f"{source.inputs:,} texts. Pass one row a text and one column a token."
            )
        return values

    def _pairs(self, batch: OutputBatch) -> tuple[Tensor, Tensor]:
        """Return the outputs that count, and their outcomes."""
        if batch.targets is not None:
            values = batch.targets.cpu().double()
        else:
            assert self._y is not None
            values = self._y[batch.places.cpu()] if self._source.inputs > 1 else self._y
        if batch.scored is None:
            if values.shape[1] != batch.outputs.shape[1]:
                raise InputError("The outputs change shape between batches. Pass each shape apart.")
            return batch.outputs, values
        scored = batch.scored.cpu()
        if values.shape[1] < scored.shape[1]:
            raise InputError("y has fewer columns than X has tokens. Pad it as X is padded.")
        outputs, values = batch.outputs[scored], values[:, : scored.shape[1]][scored]
        if not ((values >= 0) & (values < outputs.shape[-1]) & (values == values.round())).all():
            raise InputError(
                "y has no class at a token that the model predicts. Give every token that is not "
                f"padding a class from 0 to {outputs.shape[-1] - 1}."
            )
        return outputs, values[:, None]


def _require_normalised(source: Source) -> None:
    unit = unit_family(source.family)
    if isinstance(unit, PowerVariance) or getattr(unit, "dispersion", 1) != 1:
        raise UnsupportedError(
            f"The family {unit.name!r} is fitted by a quasi-likelihood, which gives y no "
            "probability. Write the model as an fs.FunctionModel that returns a torch distribution."
        )
    if isinstance(source.family, Weighted) and not isinstance(unit, Gaussian):
        source.warnings.append(
            "Each row counts as often as its weight, over any dispersion, says. Compare this "
            "evidence only with that of fits with the same weights and dispersion."
        )


def _for_precisions(family: Family, outputs: Tensor, precisions: Tensor) -> float:
    """Return what to add where a weight narrows one row's noise, and does not repeat the row."""
    unit, means, weights = split_weights(family, outputs)
    if not isinstance(unit, Gaussian):
        return 0.0
    precisions = precisions[:, None, None]
    counts, peak = weights / precisions, -math.log(2 * math.pi * unit.sd**2) / 2
    return float((counts * (peak + precisions.log() / 2) - weights * peak).expand_as(means).sum())

"""The model that a projection fits: a copy of a torch module, or the parameters of any other."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.distributions import checked
from fisherscope.divergences.laws import Law
from fisherscope.divergences.outputs import family_law
from fisherscope.fisher.sources.base import Source
from fisherscope.generalization.model_runner import ModelRunner
from fisherscope.models.forward import as_module, evaluating
from fisherscope.models.isolation import unborrowed
from fisherscope.models.parameters import select_parameters


class Student(ABC):
    """A model and its inputs.

    Attributes:
        leaves: The tensors to fit in place. None of them is the user's.
        start: What the model predicts as it was given, with the inputs along the first axis.
    """

    leaves: list[Tensor]
    start: Law

    @abstractmethod
    def parts(self) -> Iterator[tuple[Any, Law]]:
        """Yield some inputs' indices with their differentiable laws, until all are covered."""

    @abstractmethod
    def fitted(self) -> tuple[Any, Law, list[str]]:
        """Return the model to hand back, what it predicts, and any warnings."""

    def training(self) -> AbstractContextManager[None]:
        return nullcontext()


class SourceStudent(Student):
    def __init__(self, source: Source) -> None:
        self._source, self.leaves = source, [source.current().clone().requires_grad_()]
        self.start = self.fitted()[1]

    def parts(self) -> Iterator[tuple[Any, Law]]:
        outputs = self._source.outputs(self.leaves[0][None])[0].squeeze(1)
        yield ..., checked("the model's output", family_law(self._source.family, outputs))

    @torch.no_grad()
    def fitted(self) -> tuple[Any, Law, list[str]]:
        return None, next(self.parts())[1], list(self._source.warnings)


class ModuleStudent(Student):
    """Trained through its own backward pass, so a straight-through estimator keeps its meaning."""

    def __init__(self, model: nn.Module, runner: ModelRunner, params: Any, *, widen: bool) -> None:
        self._names = select_parameters(as_module("The model", model), params)
        self._model, self._runner, self.start = model, runner, runner.predictions(model)
        with evaluating(model):
            try:
                # In float64 L-BFGS converges further, but not every model can run in it.
                self._working = _copied(model).double() if widen else _copied(model)
                if widen:
                    runner.predictions(self._working)
            except InputError:
                self._working = _copied(model)
        self.leaves = [self._working.get_parameter(name) for name in self._names]

    def parts(self) -> Iterator[tuple[Any, Law]]:
        return self._runner.parts(self._working)

    def minibatches(self, random: np.random.Generator) -> Iterator[tuple[Tensor, Law]]:
        return self._runner.minibatches(self._working, random)

    def training(self) -> AbstractContextManager[None]:
        return evaluating(self._working)

    @torch.no_grad()
    def fitted(self) -> tuple[Any, Law, list[str]]:
        fitted = _copied(self._model).eval()
        for name, leaf in zip(self._names, self.leaves, strict=True):
            fitted.get_parameter(name).copy_(leaf)
        return fitted, self._runner.predictions(fitted), list(self._runner.warnings)


@unborrowed()
def _copied(model: nn.Module) -> nn.Module:
    try:
        duplicate = copy.deepcopy(model)
    except Exception as error:
        raise UnsupportedError(
            f"The model cannot be copied ({error}), and fitting it would change it. Drop the "
            "attribute that prevents copy.deepcopy, or train it with fs.DeltaLoss."
        ) from error
    duplicate.zero_grad()
    return duplicate

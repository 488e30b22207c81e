"""What a torch model predicts at its inputs, as laws."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import (
    DataLoader,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.distributions import checked, converted
from fisherscope.divergences.laws import Law, joined
from fisherscope.divergences.outputs import family_law
from fisherscope.execution.memory import require_memory
from fisherscope.execution.progress import track
from fisherscope.families import Family
from fisherscope.families.names import FAMILIES, as_family
from fisherscope.models.batch import Batch
from fisherscope.models.channels import (
    CHANNELS,
    CHANNELS_MOVED,
    UNSURE_AXIS,
    misplaced_features,
    read_along_an_axis,
)
from fisherscope.models.forward import as_module, evaluating, forward
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.numerics.real_arrays import Origin

_ROWS_AT_ONCE = 2048
_MINIBATCH = 128
_UNIT_NOISE = (
    'The family "gaussian" takes the noise to have a standard deviation of 1, and every error '
    "depends on that. State it with family=fs.families.Gaussian(sd=...)."
)


def check_ordered(X: Any) -> None:
    """Refuse a loader that shuffles: predictions are matched to inputs by position alone."""
    if not isinstance(X, DataLoader):
        return
    sampler: Any = X.sampler if X.batch_sampler is None else X.batch_sampler
    while sampler is not None:
        random = isinstance(sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler)
        if random or getattr(sampler, "shuffle", False) is True:
            raise InputError(
                "The DataLoader shuffles, so its predictions could not be matched to their "
                "inputs. Pass one with shuffle=False."
            )
        sampler = getattr(sampler, "sampler", None)


def in_order(X: Any, order: Any = None) -> Any:
    """Return a loader that reads its data set in this order or unshuffled, or other X as it is."""
    if not _reorderable(X):
        return X
    options = ("batch_size", "collate_fn", "num_workers", "worker_init_fn")
    return DataLoader(X.dataset, sampler=order, **{name: getattr(X, name) for name in options})


def _reorderable(X: Any) -> bool:
    plain = isinstance(X, DataLoader) and type(X.sampler) in (SequentialSampler, RandomSampler)
    return plain and X.batch_size is not None


class ModelRunner:
    """Inputs and a family, through which any number of models can be run.

    Every law has the inputs along its first axis; a model with no inputs counts as having one.

    Attributes:
        warnings: Doubts about the outputs seen so far.
    """

    def __init__(self, X: Any, family: Any) -> None:
        check_ordered(X)
        self._X, self.inputs = X, Inputs(X)
        self.family = None if family is None else as_family(family)
        if self.family is not None and type(self.family) not in map(type, FAMILIES.values()):
            raise UnsupportedError(
                f"The family {self.family.name} gives a Fisher matrix but no divergence. Name one "
                f"of {', '.join(FAMILIES)}, or return a torch distribution from the model."
            )
        self.has_inputs = X is not None
        self.warnings: dict[str, None] = {}
        self._features: dict[nn.Module, str | None] = {}
        self._noise_unstated = isinstance(family, str) and family == "gaussian"

    def parts(self, module: nn.Module) -> Iterator[tuple[Tensor, Law]]:
        """Yield input indices and the law at those inputs. Call it under `evaluating`."""
        for whole in self.inputs:
            for start in range(0, len(whole), _ROWS_AT_ONCE):
                batch = whole.take(slice(start, start + _ROWS_AT_ONCE))
                yield batch.index, self._law(module, batch)

    def minibatches(
        self, module: nn.Module, random: np.random.Generator
    ) -> Iterator[tuple[Tensor, Law]]:
        """Yield what `parts` does, in shuffled batches of a loader's own size."""
        size = getattr(self._X, "batch_size", None) or _MINIBATCH
        inputs, order = self.inputs, np.arange(self.inputs.count)
        if _reorderable(self._X):
            order = random.permutation(order)
            inputs = Inputs(in_order(self._X, order.tolist()))
        for whole in inputs:
            for rows in torch.from_numpy(random.permutation(len(whole))).split(size):
                batch = whole.take(rows)
                yield torch.from_numpy(order)[batch.index], self._law(module, batch)

    def predictions(self, module: nn.Module, *, room_for: int = 1) -> Law:
        """Return the law at every input, detached, if `room_for` of that size would fit."""
        with evaluating(module), torch.no_grad():
            parts = self.parts(module)
            index, first = next(parts)
            size = sum(tensor.nbytes for tensor, _ in first.tensors())
            require_memory(
                2 * room_for * size * self.inputs.count / len(index),
                job=f"Holding the predictions at {self.inputs.count:,} inputs",
                remedy="Pass fewer inputs at a time.",
                device=first.tensors()[0][0].device,
            )
            laws = [first, *(law for _, law in parts)]
        if len({(law.support, law.shape[1:]) for law in laws}) > 1:
            raise InputError("The model's outputs differ in shape between batches. Pad the inputs.")
        return joined(laws, torch.cat)

    def _law(self, module: nn.Module, batch: Batch) -> Law:
        returned = forward(module, batch)
        while isinstance(returned, torch.distributions.Independent):
            returned = returned.base_dist
        if isinstance(returned, torch.distributions.Distribution):
            law = converted("the model's output", returned).law
        else:
            outputs, family = Readout().read(returned, self.family)
            if outputs.ndim == 0 or (outputs.shape == (len(batch),) and self.has_inputs):
                outputs = outputs[..., None]
            if read_along_an_axis(outputs, family) and self._channels_first(module, batch):
                outputs = outputs.movedim(1, -1)
            law = self._described(outputs.double(), family)
        if not self.has_inputs or (len(batch) == 1 and law.shape[:1] != (1,)):
            return law.indexed(None)
        if law.shape[:1] != (len(batch),):
            raise InputError(
                f"The model predicts with shape {law.shape} for {len(batch)} inputs. Return one "
                "output an input, along the first axis."
            )
        return law.expanded(law.shape)

    def _channels_first(self, module: nn.Module, batch: Batch) -> bool:
        if module not in self._features:
            # Only a graph shows it, which frozen parameters would not leave.
            self._features[module] = "unknown"
            with suppress(InputError), evaluating(module):
                for table in (part._parameters for part in module.modules()):
                    for name, tensor in table.items():
                        if tensor is not None and tensor.is_floating_point():
                            table[name] = nn.Parameter(
                                tensor.clone() if tensor.is_inference() else tensor.detach()
                            )
                returned = forward(module, batch.take(slice(2)))
                self._features[module] = misplaced_features(*Readout().read(returned, self.family))
        if features := self._features[module]:
            self.warnings[CHANNELS_MOVED if features == CHANNELS else UNSURE_AXIS] = None
        return features == CHANNELS

    def _described(self, outputs: Tensor, family: Family) -> Law:
        if not outputs.numel():
            raise InputError(f"The model's output is empty: its shape is {tuple(outputs.shape)}.")
        law = checked("the model's output", family_law(family, outputs))
        doubts = [_UNIT_NOISE] if self._noise_unstated else family.check(outputs.detach())
        if family.name != "probabilities":  # Its one doubt concerns the Fisher matrix alone.
            self.warnings.update(dict.fromkeys(doubts))
        return law


def stacked_predictions(models: Any, X: Any, family: Any) -> tuple[Law, tuple[str, ...]]:
    """Return the models' predictions, with the models along the first axis, and warnings."""
    if isinstance(models, nn.Sequential | Mapping) or not isinstance(models, Iterable):
        raise InputError(f"models is a {type(models).__name__}. Pass a list of torch models.")
    modules = [as_module(f"Model {index}", model) for index, model in enumerate(models)]
    if not modules:
        raise InputError("models is empty. Pass at least one torch model.")
    predictor = ModelRunner(X, family)
    laws = [
        predictor.predictions(module, room_for=1 if index else len(modules))
        for index, module in enumerate(track(modules, "Running the models", len(modules)))
    ]
    for index, law in enumerate(laws):
        if law.layout != laws[0].layout:
            raise InputError(
                f"Model {index} predicts {law.support} with shape {law.shape}, and model 0 "
                f"{laws[0].support} with shape {laws[0].shape}. Give them outputs of one form."
            )
    device = laws[0].tensors()[0][0].device
    stacked = joined([(law if X is not None else law.indexed(0)).to(device) for law in laws])
    return stacked, tuple(predictor.warnings)


def origin_of_inputs(X: Any, law: Law) -> Origin:
    """Return tensors for tensor inputs, in float64: rounding would lose a small excess error."""
    parts = X.values() if isinstance(X, Mapping) else X if isinstance(X, tuple) else [X]
    if any(isinstance(part, Tensor | DataLoader) for part in parts):
        return Origin(torch.float64, law.tensors()[0][0].device)
    return Origin()

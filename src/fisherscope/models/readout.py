"""From whatever a model returns to the parameters of its predictive distributions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.families import Family, GaussianLogVariance
from fisherscope.families.distributions import unpack
from fisherscope.families.names import FAMILIES
from fisherscope.models.batch import Batch

_LOG_VARIANCE_KEYS = ("logvar", "log_var", "log_variance")


class Readout:
    """How to call a model and read its outputs. Adapters subclass it.

    Attributes:
        independent: Whether the outputs of different inputs are known not to affect each other.
        counts_positions: Whether each scored position is an observation, as for language models.
        predicts_inputs: Whether the inputs hold their own outcomes, which `targets` gives.
        channels_first: Whether axis 1, and not the last, describes one distribution.
    """

    independent = False
    counts_positions = False
    predicts_inputs = False
    channels_first = False

    def prepared(self, batch: Batch) -> Batch:
        """Return the batch as the model is to see it."""
        return batch

    def scored(self, batch: Batch) -> Tensor | None:
        """Return which output positions count, shape (inputs, positions), or None for all."""
        return None

    def targets(self, batch: Batch) -> Tensor | None:
        """Return the class that followed each position, shape (inputs, positions), if X says."""
        return None

    def positions(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the outputs (inputs, positions, k) that `scored` speaks of."""
        return outputs

    def read(self, returned: Any, family: Family | None) -> tuple[Tensor, Family]:
        """Return the outputs as one tensor, and their family."""
        if isinstance(family, GaussianLogVariance):
            returned = _paired(returned)
        returned = _sole_output(returned)
        if isinstance(returned, torch.distributions.Distribution):
            return unpack(returned)
        if not isinstance(returned, Tensor) or not returned.is_floating_point():
            found = getattr(returned, "dtype", type(returned).__name__)
            raise InputError(
                f"The model returns {found}, which has no derivatives. Return a floating-point "
                "tensor or a torch.distributions object."
            )
        if family is None:
            raise InputError(
                "The model returns a plain tensor, so say what it means. Pass family= as one of: "
                f"{', '.join(FAMILIES)}."
            )
        return returned.movedim(1, -1) if self.channels_first else returned, family


def by_input(outputs: Tensor, count: int) -> Tensor:
    """Return outputs with shape (inputs, positions, k)."""
    if not outputs.numel():
        raise InputError(f"The model's output is empty: its shape is {tuple(outputs.shape)}.")
    if count == 1:  # A model may squeeze a batch of one.
        return outputs.reshape(1, -1, outputs.shape[-1] if outputs.ndim else 1)
    if outputs.shape[:1] != (count,):
        raise InputError(
            f"The model gives outputs of shape {tuple(outputs.shape)} for {count} inputs. Return "
            "one output an input, along the first axis."
        )
    return outputs.reshape(count, -1, outputs.shape[-1] if outputs.ndim > 1 else 1)


def _paired(returned: Any) -> Any:
    if isinstance(returned, Mapping) and "mean" in returned:
        spread = [returned[key] for key in _LOG_VARIANCE_KEYS if key in returned]
        returned = (returned["mean"], *spread)
    if isinstance(returned, tuple | list) and list(map(torch.is_tensor, returned)) == [True, True]:
        mean, log_variance = returned
        if log_variance.numel() == mean.numel():
            log_variance = log_variance.reshape(mean.shape)
        return torch.stack([mean, log_variance.expand_as(mean)], dim=-1)
    return returned


def _sole_output(returned: Any) -> Any:
    if isinstance(returned, torch.distributions.Distribution | Tensor):
        return returned
    fields = returned if isinstance(returned, Mapping) else getattr(returned, "__dict__", {})
    logits = fields.get("logits", getattr(returned, "logits", None))
    if logits is not None:
        return logits
    if not isinstance(returned, Mapping | tuple | list):
        return returned
    items = returned.items() if isinstance(returned, Mapping) else enumerate(returned)
    present = {key: value for key, value in items if value is not None}
    if len(present) != 1:
        raise InputError(
            f"The model returns several things ({', '.join(map(repr, present))}), and none is "
            'named "logits". Wrap it to return the one that describes the prediction; join '
            "independent outputs of one family into one tensor."
        )
    return _sole_output(*present.values())

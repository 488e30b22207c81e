"""A tokenizer's, processor's or collator's output, in a form where padding changes nothing."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from fisherscope.core.errors import InputError
from fisherscope.models.batch import as_tensor

# What tokenizers add for their caller, not for the model.
NOT_ARGUMENTS = ("offset_mapping", "special_tokens_mask", "length", "overflow_to_sample_mapping")
# What `attention_mask` speaks of: the first of these that is present.
SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features")
# Arguments along another axis than the tokens, which may be as long by chance.
_OTHER_AXES = re.compile(r"decoder|encoder|pixel|image|video|visual|entity|audio|feature|_values")
_IGNORED_LABEL = -100


def each_item(X: Any, change: Callable[[Any], Any]) -> Any:
    """Return X with `change` applied to it, or to each of its batches while they hold labels."""
    if isinstance(X, DataLoader):
        loader = copy.copy(X)
        loader.collate_fn, loader._iterator = partial(_collated, change, X.collate_fn), None
        return loader
    return map(change, X) if isinstance(X, Iterator) else change(X)


def _collated(change: Callable[[Any], Any], collate: Callable[[Any], Any], rows: Any) -> Any:
    return change(collate(rows))


def rectangular(X: Any, pad_id: int) -> Any:
    """Pad what a tokenizer returns without `padding=` and `return_tensors=`."""
    ids = X.get("input_ids") if isinstance(X, Mapping) else None
    if not isinstance(ids, list) or not ids:
        return X
    named = {key: value for key, value in X.items() if key not in NOT_ARGUMENTS}
    if isinstance(ids[0], int):
        named = {key: [value] for key, value in named.items()}
    lengths = _row_lengths(named["input_ids"])
    if len(set(lengths)) < 2:
        return named
    named.setdefault("attention_mask", [[1] * length for length in lengths])
    for key, rows in named.items():
        if key != "labels" and _row_lengths(rows) == lengths:
            filler = [pad_id if key == "input_ids" else 0]
            named[key] = [[*row, *filler * (max(lengths) - len(row))] for row in rows]
    return named


def _row_lengths(rows: Any) -> list[int]:
    try:
        return [len(row) for row in rows]
    except TypeError:
        return []


def with_targets(X: Any, model: Any, pad_id: int | None) -> Any:
    """Add an encoder-decoder's inputs and their mask, from `labels` as collators give them."""
    if not isinstance(X, Mapping) or X.get("labels") is None:
        return X
    if "decoder_input_ids" in X and "decoder_attention_mask" in X:
        return X
    try:
        rows = [as_tensor(row, "labels").long() for row in X["labels"]]
        labels = pad_sequence(rows, batch_first=True, padding_value=_IGNORED_LABEL)
        real = labels != _IGNORED_LABEL
        if pad_id is not None:
            pads = labels == pad_id
            # Where one token both ends and pads a text, its first use is predicted.
            ends = pad_id == getattr(model.config, "eos_token_id", None)
            real &= ~pads | (ends & (pads.cumsum(dim=1) == 1))
        mask = real.flip(1).cumsum(dim=1).flip(1) > 0
        added = {"decoder_attention_mask": mask.long()}
        if "decoder_input_ids" not in X:
            added["decoder_input_ids"] = _shifted(labels, model, pad_id or 0)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The decoder's inputs cannot be made from labels ({error}). Pass decoder_input_ids "
            "and decoder_attention_mask in X."
        ) from error
    return added | dict(X)


def _shifted(labels: Tensor, model: Any, pad_id: int) -> Tensor:
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return model.prepare_decoder_input_ids_from_labels(labels)
    start = torch.full_like(labels[:, :1], model.config.decoder_start_token_id)
    ids = torch.cat([start, labels[:, :-1]], dim=1)
    return ids.masked_fill(ids == _IGNORED_LABEL, pad_id)


def padded_on_the_right(named: dict[str, Any], prefix: str) -> dict[str, Tensor]:
    """Move left padding, which would shift absolute positions, and cut columns that are all pad."""
    mask = named.get(f"{prefix}attention_mask")
    main = next((prefix + key for key in SEQUENCES if prefix + key in named), None)
    if not isinstance(mask, Tensor) or mask.ndim != 2 or main is None:
        return {}
    along = [
        key
        for key, value in named.items()
        if isinstance(value, Tensor) and value.shape[:2] == mask.shape and key.startswith(prefix)
        if key == main or not _OTHER_AXES.search(key.removeprefix(prefix))
    ]
    if main not in along:
        return {}
    if not mask.any(dim=1).all():
        raise InputError("A row of X is all padding. Drop the empty texts.")
    width = mask.shape[1]
    order = (
        torch.arange(width, device=mask.device) + mask.bool().byte().argmax(dim=1)[:, None]
    ) % width
    order = order[:, : int(mask.gather(1, order).any(dim=0).nonzero()[-1]) + 1]
    each = torch.arange(len(mask), device=mask.device)[:, None]
    return {key: named[key][each, order] for key in along}

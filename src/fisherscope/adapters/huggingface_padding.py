"""A tokenizer's, processor's or collator's output, in which padding and packing change nothing."""

import copy
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from fisherscope.core.errors import InputError
from fisherscope.models.batch import as_tensor
from fisherscope.models.inputs import replayed

# What tokenizers add for their caller, not for the model.
NOT_ARGUMENTS = ("offset_mapping", "special_tokens_mask", "length", "overflow_to_sample_mapping")
# What `attention_mask` speaks of: the first of these that is present.
SEQUENCES = ("input_ids", "inputs_embeds", "input_values", "input_features")
# Arguments along another axis than the tokens, which may be as long by chance.
_OTHER_AXES = re.compile(r"decoder|encoder|pixel|image|video|visual|entity|audio|feature|_values")
# XLNet's arguments with an entry for each pair of tokens.
_PAIRWISE = ("perm_mask", "target_mapping")
# What only says where packed texts begin.
_BOUNDARIES = re.compile(r"seq_idx|cu_seq_lens_[qk]|max_length_[qk]")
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


def first_item(X: Any) -> tuple[Any, Any]:
    """Return the first batch of X with its labels, and an X that still holds that batch."""
    if isinstance(X, DataLoader):
        items = replayed(X)
        first = next(items, None)
        if isinstance(X.dataset, IterableDataset):
            # One that cannot be read twice must come out empty, and not one batch short.
            deque(items, maxlen=0)
        return first, X
    if isinstance(X, Iterator):
        head = list(itertools.islice(X, 1))
        return next(iter(head), None), itertools.chain(head, X)
    return X, X


def one_text_a_row(X: Any, config: Any, arguments: tuple[str, ...]) -> Any:
    """Return a batch as rows of one text each, with a mask wherever they are padded."""
    if not isinstance(X, Mapping):
        return X
    X = _rectangular(X, getattr(config, "pad_token_id", None) or 0)
    main = next((key for key in SEQUENCES[:2] if X.get(key) is not None), None)
    if main is None or ((shape := as_tensor(X[main], main).shape)[2:] and main == "input_ids"):
        return X
    along = {key: tensor for key in X if (tensor := _along(X[key], shape[:2])) is not None}
    if len(shape) < 2 or main not in along or not along[main].numel():
        return X
    mask = along.get("attention_mask")
    if mask is None and X.get("attention_mask") is None:
        mask = _unlabelled_padding(along, config)
    elif mask is None:
        return X
    starts = _text_starts(X, along, mask)
    named = {key: value for key, value in X.items() if not _BOUNDARIES.fullmatch(key)}
    if mask is not None:
        named["attention_mask"] = X.get("attention_mask") if "attention_mask" in along else mask
    if packed := bool((starts.sum(dim=1) > 1).any()):
        named = _unpacked(named, along, mask, starts, config)
    if "position_ids" in along:
        # A packer counts each text from 0 for every model, and RoBERTa's own count starts later.
        counted = (packed or mask is None) and _counts_from_zero(named)
        if counted or "position_ids" not in arguments:
            named.pop("position_ids")
    return named


def _counts_from_zero(named: dict[str, Any]) -> bool:
    places = as_tensor(named["position_ids"]).cpu()
    if places.ndim != 2:
        return False
    same = places == torch.arange(places.shape[1])
    mask = named.get("attention_mask")
    return bool((same if mask is None else same[as_tensor(mask).cpu() != 0]).all())


def _along(value: Any, shape: torch.Size) -> Tensor | None:
    """Return an argument as a tensor, if it has an entry for each token."""
    try:
        tensor = as_tensor(value)
    except InputError:
        return None
    return tensor if tensor.shape[:2] == shape else None


def _unlabelled_padding(along: dict[str, Tensor], config: Any) -> Tensor | None:
    """Return the mask that a language-modelling collator leaves out, given bare lists of ids."""
    pad_id = getattr(config, "pad_token_id", None)
    fillers = _token_ids(config, "eos") if pad_id is None else [pad_id]
    ids, labels = along.get("input_ids"), along.get("labels")
    if ids is None or labels is None or labels.shape != ids.shape:
        return None
    real = ~torch.isin(ids, ids.new_tensor(fillers)) | (labels != _IGNORED_LABEL).to(ids.device)
    if set(fillers) & set(_token_ids(config, "bos")) and not real[:, 0].any():
        # One token both pads a text and begins it.
        real |= pad(real[:, 1:], (0, 1))
    mask = _filled(real)
    return None if mask.all() else mask.long()


def _token_ids(config: Any, name: str) -> list[int]:
    found = getattr(config, f"{name}_token_id", None)
    return [found] if isinstance(found, int) else list(found or [])


def _filled(real: Tensor) -> Tensor:
    """Mark everything from each row's first true entry to its last."""
    return (real.cumsum(dim=1) > 0) & (real.flip(1).cumsum(dim=1).flip(1) > 0)


def _text_starts(X: Mapping[str, Any], along: dict[str, Tensor], mask: Tensor | None) -> Tensor:
    """Mark the first token of each text, by every sign that packing leaves."""
    tokens = next(along[key] for key in SEQUENCES if key in along)
    real = tokens.new_ones(tokens.shape[:2], dtype=torch.bool) if mask is None else mask != 0
    first = real & (real.cumsum(dim=1) == 1)
    starts = torch.zeros_like(real)
    # Some packers number the texts in the mask itself.
    for numbers in (along.get("seq_idx"), mask):
        if numbers is not None and numbers.ndim == 2 and not numbers.is_floating_point():
            starts[:, 1:] |= (numbers[:, 1:] != numbers[:, :-1]).to(real.device)
    if (places := along.get("position_ids")) is not None and places.ndim == 2:
        places = places.to(real.device)
        anew = (places == 0) | (places == (places * first).sum(dim=1, keepdim=True))
        starts[:, 1:] |= anew[:, 1:] & (places[:, 1:] <= places[:, :-1])
    if X.get("cu_seq_lens_q") is not None:
        places = torch.arange(real.numel()).view(real.shape)
        starts |= torch.isin(places, as_tensor(X["cu_seq_lens_q"]).cpu()).to(real.device)
    starts[:, 1:] &= real[:, :-1]
    return first | (starts & real)


def _unpacked(
    named: dict[str, Any],
    along: dict[str, Tensor],
    mask: Tensor | None,
    starts: Tensor,
    config: Any,
) -> dict[str, Any]:
    others = [key for key, value in named.items() if key not in along and isinstance(value, Sized)]
    is_translation = getattr(config, "is_encoder_decoder", False)
    if is_translation or set(others) - {"labels", "attention_mask", *NOT_ARGUMENTS}:
        what = "an encoder-decoder's targets" if is_translation else ", ".join(others)
        raise InputError(
            f"X packs several texts in one row, and {what} cannot be matched to them. Use a "
            "collator that pads."
        )
    real = torch.ones_like(starts) if mask is None else mask != 0
    lengths = torch.bincount(starts[real].cumsum(dim=0) - 1).tolist()
    fillers = {"input_ids": getattr(config, "pad_token_id", None) or 0, "labels": _IGNORED_LABEL}
    columns = {key: along[key] for key in named if key in along} | {"attention_mask": real.long()}
    return {key: value for key, value in named.items() if key not in others} | {
        key: pad_sequence(
            list(value[real.to(value.device)].split(lengths)), True, fillers.get(key, 0)
        )
        for key, value in columns.items()
    }


def _rectangular(X: Any, pad_id: int) -> Any:
    """Pad what a tokenizer returns without `padding=` and `return_tensors=`."""
    ids = X.get("input_ids")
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
    if all(X.get(f"decoder_{key}") is not None for key in ("input_ids", "attention_mask")):
        return X
    try:
        rows = [as_tensor(row, "labels").long() for row in X["labels"]]
        labels = pad_sequence(rows, batch_first=True, padding_value=_IGNORED_LABEL)
        mask = _target_mask(labels, X.get("decoder_attention_mask"), model.config, pad_id)
        ids = X.get("decoder_input_ids")
        if ids is not None and not mask[:, 0].all():
            ids = as_tensor(ids, "decoder_input_ids").long()
            if ids.equal(_shifted(labels, model, pad_id or 0)):
                # A collator has shifted the left padding along with the target.
                ids = None
            else:
                # Unlabelled tokens before the target are its prompt.
                mask = _filled(mask | ((ids != pad_id) & (mask.cumsum(dim=1) == 0)))
        if ids is None:
            order = _padding_last(mask)
            labels = labels.masked_fill(~mask, _IGNORED_LABEL).gather(1, order)
            ids, mask = _shifted(labels, model, pad_id or 0), mask.gather(1, order)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The decoder's inputs cannot be made from labels ({error}). Pass decoder_input_ids "
            "and decoder_attention_mask in X."
        ) from error
    return {**X, "decoder_attention_mask": mask.long(), "decoder_input_ids": ids}


def _target_mask(labels: Tensor, given: Any, config: Any, pad_id: int | None) -> Tensor:
    if given is not None:
        rows = [as_tensor(row, "decoder_attention_mask") for row in given]
        return pad_sequence(rows, batch_first=True) != 0
    pads = labels == (_IGNORED_LABEL if pad_id is None else pad_id)
    mask = _filled((labels != _IGNORED_LABEL) & ~pads)
    if pad_id in _token_ids(config, "eos"):
        # Where one token both ends and pads a text, its first use after the text is predicted.
        after = pads & ~mask & ((mask.cumsum(dim=1) > 0) | ~mask.any(dim=1, keepdim=True))
        mask |= after & (after.cumsum(dim=1) == 1)
    return mask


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
    if not isinstance(mask, Tensor) or mask.ndim not in (2, 3) or main is None:
        return {}
    along = [
        key
        for key, value in named.items()
        if isinstance(value, Tensor) and value.shape[: mask.ndim] == mask.shape
        if key.startswith(prefix)
        if key == main or not _OTHER_AXES.search(key.removeprefix(prefix))
    ]
    if main not in along:
        return {}
    # Each of an input's multiple choices is a text of its own.
    leading, rows = mask.shape[:-1], mask.flatten(0, -2) != 0
    if not rows.any(dim=1).all():
        raise InputError("A row of X is all padding. Drop the empty texts.")
    order = _padding_last(rows)
    order = order[:, : int(rows.gather(1, order).any(dim=0).nonzero()[-1]) + 1]
    each = torch.arange(len(rows), device=mask.device)[:, None]
    moved = {key: named[key].flatten(0, len(leading) - 1)[each, order] for key in along}
    moved |= {key: moved[key].mT[each, order].mT for key in _PAIRWISE if key in moved}
    return {key: value.unflatten(0, leading) for key, value in moved.items()}


def _padding_last(mask: Tensor) -> Tensor:
    """Return the order of each row's places that moves its left padding to the right."""
    width = mask.shape[1]
    return (torch.arange(width, device=mask.device) + mask.byte().argmax(dim=1)[:, None]) % width

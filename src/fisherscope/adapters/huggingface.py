"""Models of `transformers` and `peft`, with a tokenizer's or processor's output as X."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fisherscope.adapters.adapted import Adapted
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Family
from fisherscope.families.names import as_family
from fisherscope.fisher.autograd.inspection import agree, plain_outputs
from fisherscope.fisher.autograd.measurement import Measurement
from fisherscope.models.batch import Batch
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel

# How the name of a model's class ends, and which of its outputs are predictions.
_HEADS = {
    "ForCausalLM": "next token",
    "LMHeadModel": "next token",
    "ForMaskedLM": "masked token",
    "ForConditionalGeneration": "decoder token",
    "ForTokenClassification": "token label",
    "ForSemanticSegmentation": "pixel label",
    "ForMultipleChoice": "choice",
    "ForNextSentencePrediction": "choice",
    "Classification": "label",
}
# What tokenizers add for their caller, not for the model.
_NOT_ARGUMENTS = ("offset_mapping", "special_tokens_mask", "length", "overflow_to_sample_mapping")


@dataclass
class _Head(Readout):
    kind: str
    positional: tuple[str, ...]
    options: dict[str, bool]
    independent = True

    def __post_init__(self) -> None:
        self.counts_positions = self.kind.endswith("token")

    def prepared(self, batch: Batch) -> Batch:
        named = dict(zip(self.positional, batch.args, strict=False)) | batch.kwargs
        named = {key: value for key, value in named.items() if key not in _NOT_ARGUMENTS}
        if "input_ids" in named or "inputs_embeds" in named:
            named |= _padded_on_the_right(named, "")
        if self.kind == "decoder token":
            if "decoder_input_ids" not in named:
                raise InputError(
                    "An encoder-decoder predicts from decoder_input_ids, and X has none. Add "
                    "model.prepare_decoder_input_ids_from_labels(labels) under that key."
                )
            named |= _padded_on_the_right(named, "decoder_")
        return Batch((), named | self.options, batch.index)

    def scored(self, batch: Batch) -> Tensor | None:
        if "token" not in self.kind:
            return None
        prefix = "decoder_" if self.kind == "decoder token" else ""
        mask = batch.kwargs.get(f"{prefix}attention_mask")
        if mask is None:
            tokens = batch.kwargs.get(f"{prefix}input_ids", batch.tensors[0])
            mask = torch.ones(tokens.shape[:2])
        elif mask.ndim != 2:
            raise UnsupportedError("Padding is read from a 2-D attention mask. Pass one.")
        mask = mask.bool()
        if self.kind == "next token":
            # The last token predicts nothing that was observed.
            return mask & torch.nn.functional.pad(mask[:, 1:], (0, 1))
        return mask

    def read(self, returned: Any, family: Family | None) -> tuple[Tensor, Family]:
        outputs, family = super().read(returned, family)
        return outputs.movedim(1, -1) if self.kind == "pixel label" else outputs, family

    def positions(self, outputs: Tensor, batch: Batch) -> Tensor:
        scored = self.scored(batch)
        # Prompt tuning puts outputs for its virtual tokens first.
        return outputs if scored is None else outputs[:, -scored.shape[1] :]


def adapt(model: Any, X: Any) -> Adapted:
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    config = getattr(base, "config", None)
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"A {type(model).__name__} is not a model. Pass the model itself, such as a "
            "pipeline's .model, with the tokenizer's output as X."
        )
    names = [kind.__name__ for kind in type(base).__mro__]
    kind = next((_HEADS[end] for name in names for end in _HEADS if name.endswith(end)), None)
    if kind is None or config is None:
        if config is not None and type(base).__module__.startswith("transformers.models"):
            raise UnsupportedError(
                f"{names[0]} has no head that predicts a class or a token. Load it with one, as "
                "AutoModelForSequenceClassification does, or wrap it in a module of your own."
            )
        return Adapted(model, X)
    if kind == "decoder token" and not config.is_encoder_decoder:
        kind = "next token"
    arguments = tuple(inspect.signature(base.forward).parameters)
    options = {"return_dict": True} | ({"use_cache": False} if "use_cache" in arguments else {})
    X = _rectangular(X, getattr(config, "pad_token_id", None) or 0)
    head, family = _Head(kind, arguments, options), _family(kind, config)
    if "input_ids" in arguments:
        X = _safely_padded(model, Measurement(head, as_family(family)), X)
    return Adapted(model, X, family, readout=head)


def _safely_padded(model: Any, measurement: Measurement, X: Any) -> Any:
    """Return X, or its rows grouped by length if padding changes this model's outputs.

    It does for a model that pools at a pad token, or that ignores its attention mask.
    """
    prepared = measurement.readout.prepared
    inputs = Inputs(X)
    padded = next((b for b in map(prepared, inputs) if len(_lengths(b).unique()) > 1), None)
    if padded is not None:
        shortest = padded.take(_lengths(padded).argmin()[None].cpu())
        both = plain_outputs(TorchModel(model), measurement, [shortest, prepared(shortest)])
        if not agree(both[0][:, : both[1].shape[1]], both[1]):
            return (
                prepared(batch.take((_lengths(batch) == length).cpu())).kwargs
                for batch in map(prepared, inputs)
                for length in _lengths(batch).unique()
            )
    # An iterator has now been read.
    return (prepared(batch).kwargs for batch in inputs) if isinstance(X, Iterator) else X


def _lengths(batch: Batch) -> Tensor:
    mask = batch.kwargs.get("attention_mask")
    return (
        mask.sum(dim=1) if isinstance(mask, Tensor) and mask.ndim == 2 else torch.ones(len(batch))
    )


def _family(kind: str, config: Any) -> str:
    """Follow the loss that transformers itself would choose."""
    problem = getattr(config, "problem_type", None)
    if kind == "label" and problem == "multi_label_classification":
        return "bernoulli"
    if kind == "label" and (problem == "regression" or config.num_labels == 1):
        return "gaussian"
    return "bernoulli" if kind == "pixel label" and config.num_labels == 1 else "categorical"


def _rectangular(X: Any, pad_id: int) -> Any:
    """Pad what a tokenizer returns without `padding=` and `return_tensors=`."""
    ids = X.get("input_ids") if isinstance(X, Mapping) else None
    if not isinstance(ids, list) or not ids:
        return X
    named = {key: value for key, value in X.items() if key not in _NOT_ARGUMENTS}
    if isinstance(ids[0], int):
        named = {key: [value] for key, value in named.items()}
    lengths = [len(row) for row in named["input_ids"]]
    if len(set(lengths)) == 1:
        return named
    named.setdefault("attention_mask", [[1] * length for length in lengths])
    for key in ("input_ids", "attention_mask", "token_type_ids"):
        if key in named:
            filler = [pad_id if key == "input_ids" else 0]
            named[key] = [[*row, *filler * (max(lengths) - len(row))] for row in named[key]]
    return named


def _padded_on_the_right(named: dict[str, Any], prefix: str) -> dict[str, Tensor]:
    """Move left padding, which would shift absolute positions, and cut columns that are all pad."""
    mask = named.get(f"{prefix}attention_mask")
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        return {}
    if not mask.any(dim=1).all():
        raise InputError("A row of X is all padding. Drop the empty texts.")
    width = mask.shape[1]
    order = (
        torch.arange(width, device=mask.device) + mask.bool().byte().argmax(dim=1)[:, None]
    ) % width
    order = order[:, : int(mask.gather(1, order).any(dim=0).nonzero()[-1]) + 1]
    each = torch.arange(len(mask), device=mask.device)[:, None]
    keys = (
        "input_ids",
        "inputs_embeds",
        "attention_mask",
        "token_type_ids",
        "position_ids",
        "bbox",
    )
    present = (prefix + key for key in keys if isinstance(named.get(prefix + key), Tensor))
    return {key: named[key][each, order] for key in present if named[key].shape[:2] == mask.shape}

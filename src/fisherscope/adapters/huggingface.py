"""Models of `transformers` and `peft`, with a tokenizer's or processor's output as X."""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisherscope.adapters.adapted import Adapted
from fisherscope.adapters.huggingface_padding import (
    NOT_ARGUMENTS,
    SEQUENCES,
    each_item,
    first_item,
    one_text_a_row,
    padded_on_the_right,
    with_targets,
)
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.families import Family
from fisherscope.families.names import as_family
from fisherscope.fisher.sources.autograd.inspection import agree, plain_outputs
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.models.batch import Batch, as_tensor
from fisherscope.models.inputs import Inputs
from fisherscope.models.readout import Readout
from fisherscope.models.session import TorchModel

# Which of a model's outputs are predictions, by how the name of its class ends.
_HEADS = {
    "next token": r"ForCausalLM|LMHeadModel|WithLMHead|GenerationDecoder",
    "masked token": r"ForMaskedLM",
    "decoder token": r"ForConditionalGeneration|MTModel|EncoderDecoderModel|For\w+(To|2)Text",
    "token label": r"ForTokenClassification",
    "pixel label": r"ForSemanticSegmentation",
    "choice": r"ForMultipleChoice|ForNextSentencePrediction",
    "span": r"ForQuestionAnswering(Simple)?",
    "label": r"Classification|ForImageClassification\w+",
}


@dataclass
class _Head(Readout):
    """How to call a model with one kind of head, and which of its outputs to score.

    Attributes:
        positional: The names of the arguments of `forward`.
        placeholders: The tokens that stand for an image or a sound, and are not predicted.
        prefixed: Whether outputs beyond the tokens' come first, as those of prompt tuning do.
        longest: For spans, the length of the longest text.
    """

    kind: str
    positional: tuple[str, ...]
    pad_id: int | None
    placeholders: tuple[int, ...]
    prefixed: bool
    longest: int = 0
    independent = True

    def __post_init__(self) -> None:
        self.counts_positions = self.kind.endswith("token")
        self.predicts_inputs = self.kind == "next token"

    def prepared(self, batch: Batch) -> Batch:
        named = dict(zip(self.positional, batch.args, strict=False)) | batch.kwargs
        named = {key: value for key, value in named.items() if key not in NOT_ARGUMENTS}
        named |= padded_on_the_right(named, "")
        if self.kind == "decoder token":
            self._require_targets(named)
            named |= padded_on_the_right(named, "decoder_")
        named |= {"use_cache": False} if "use_cache" in self.positional else {}
        return Batch((), named | {"return_dict": True}, batch.index)

    def _require_targets(self, named: dict[str, Any]) -> None:
        ids = named.get("decoder_input_ids")
        if not isinstance(ids, Tensor) or ids.ndim != 2:
            raise InputError(
                "An encoder-decoder predicts a target, and X has none. Add it as labels, as "
                "tokenizer(texts, text_target=targets) does, or as decoder_input_ids."
            )
        padded = self.pad_id is not None and (ids[:, 1:] == self.pad_id).any()
        if padded and "decoder_attention_mask" not in named:
            raise InputError(
                "decoder_input_ids holds padding, and X does not say where each target ends. Add "
                "its labels, or a decoder_attention_mask."
            )

    def unpadded(self, batch: Batch) -> Tensor:
        prefix = "decoder_" if self.kind == "decoder token" else ""
        mask = batch.kwargs.get(f"{prefix}attention_mask")
        if mask is None:
            tokens = batch.kwargs.get(f"{prefix}input_ids", batch.tensors[0])
            mask = torch.ones(tokens.shape[:2], device=tokens.device)
        if not isinstance(mask, Tensor) or mask.ndim != 2:
            raise UnsupportedError(
                "Padding is read from tokens and an attention mask of shape (texts, length). "
                "Pass those."
            )
        return mask.bool()

    def scored(self, batch: Batch) -> Tensor | None:
        if "token" not in self.kind:
            return None
        mask = self.unpadded(batch)
        if self.kind != "next token":
            return mask
        observed, ids = mask, batch.kwargs.get("input_ids")
        if self.placeholders and ids is not None and ids.shape == mask.shape:
            observed = mask & ~torch.isin(ids, ids.new_tensor(self.placeholders))
        # The last token predicts nothing that was observed.
        return mask & pad(observed[:, 1:], (0, 1))

    def targets(self, batch: Batch) -> Tensor | None:
        ids = batch.kwargs.get("input_ids")
        return pad(ids[:, 1:], (0, 1)) if self.predicts_inputs and ids is not None else None

    def read(self, returned: Any, family: Family | None) -> tuple[Tensor, Family]:
        if self.kind == "span":
            if getattr(returned, "start_logits", None) is None:
                raise UnsupportedError(
                    "This question-answering head gives no start and end logits. Wrap it in a "
                    "module of your own, and name the family of its outputs."
                )
            returned = torch.stack([returned.start_logits, returned.end_logits], dim=1)
        outputs, family = super().read(returned, family)
        return outputs.movedim(1, -1) if self.kind == "pixel label" else outputs, family

    def positions(self, outputs: Tensor, batch: Batch) -> Tensor:
        if self.kind == "span":
            # A start and an end, each a choice among the tokens of the longest text.
            mask = self.unpadded(batch).to(outputs.device)
            logits = self._at_tokens(outputs.mT, mask).mT.masked_fill(~mask[:, None], -torch.inf)
            return pad(logits, (0, self.longest - mask.shape[1]), value=-torch.inf)
        return self._at_tokens(outputs, self.unpadded(batch)) if "token" in self.kind else outputs

    def _at_tokens(self, outputs: Tensor, mask: Tensor) -> Tensor:
        width = mask.shape[1]
        if outputs.shape[1] < width:
            raise UnsupportedError(
                f"The model gives {outputs.shape[1]} predictions for {width} tokens, so they "
                "cannot be matched. Leave out logits_to_keep, or wrap it in a module of your own."
            )
        return outputs[:, -width:] if self.prefixed else outputs[:, :width]


def adapt(model: Any, X: Any) -> Adapted:
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"A {type(model).__name__} is not a model. Pass the model itself, such as a "
            "pipeline's .model, with the tokenizer's output as X."
        )
    # Each of PEFT's wrappers holds the model of transformers at a depth of its own.
    base: Any = next(filter(_is_pretrained, model.modules()), None)
    kind = None if base is None else _kind(base)
    if kind is None:
        if type(base).__module__.startswith("transformers.models"):
            raise UnsupportedError(
                f"{type(base).__name__} has no head that predicts a class or a token. Load it with "
                "one, as AutoModelForSequenceClassification does, or wrap it in a module of your "
                "own."
            )
        return Adapted(model, X)
    config, arguments = base.config, tuple(inspect.signature(base.forward).parameters)
    pad_id = getattr(config, "pad_token_id", None)
    media = (getattr(config, f"{name}_token_id", None) for name in ("image", "video", "audio"))
    placeholders = tuple(token for token in media if isinstance(token, int))
    head = _Head(kind, arguments, pad_id, placeholders, kind == "next token" or base is not model)
    family, X = _family(kind, config, X)
    if has_sequences := any(name in arguments for name in SEQUENCES):
        X = each_item(X, partial(one_text_a_row, config=config, arguments=arguments))
    if kind == "decoder token":
        X = each_item(X, partial(with_targets, model=base, pad_id=pad_id))
    if has_sequences or kind == "span":
        X = _safely_padded(model, head, family, X)
    return Adapted(model, X, family, readout=head)


def _is_pretrained(module: torch.nn.Module) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def _kind(base: Any) -> str | None:
    names, config = [kind.__name__ for kind in type(base).__mro__], base.config
    ends = ((kind, re.search(f"({end})$", name)) for name in names for kind, end in _HEADS.items())
    kind = next((kind for kind, found in ends if found), None)
    if kind == "decoder token" and not getattr(config, "is_encoder_decoder", False):
        return "next token"
    # These have a language model's name, but predict each token in its own place.
    in_place = config.model_type == "xlnet" or getattr(config, "causal", None) is False
    return "masked token" if kind == "next token" and in_place else kind


def _safely_padded(model: Any, head: _Head, family: str, X: Any) -> Any:
    """Return X, or its rows grouped by length if padding changes this model's outputs.

    It does for a model that pools at a pad token, that ignores its attention mask, or that
    predicts at frames of a sound rather than at tokens.
    """
    inputs = Inputs(X)
    if head.kind == "span":
        head.longest = max(head.unpadded(batch).shape[1] for batch in map(head.prepared, inputs))
    padded = next((b for b in map(head.prepared, inputs) if len(_lengths(b).unique()) > 1), None)
    if padded is not None:
        shortest = padded.take(_lengths(padded).argmin()[None].cpu())
        measurement = OutputMap(head, as_family(family))
        long, short = plain_outputs(
            TorchModel(model), measurement, [shortest, head.prepared(shortest)]
        )
        if not agree(long[:, : short.shape[1]] if "token" in head.kind else long, short):
            return (
                head.prepared(batch.take((_lengths(batch) == length).cpu())).kwargs
                for batch in map(head.prepared, inputs)
                for length in _lengths(batch).unique()
            )
    # An iterator has now been read.
    return (head.prepared(batch).kwargs for batch in inputs) if isinstance(X, Iterator) else X


def _lengths(batch: Batch) -> Tensor:
    mask = batch.kwargs.get("attention_mask")
    if not isinstance(mask, Tensor) or mask.ndim not in (2, 3):
        return torch.ones(len(batch))
    return mask.sum(dim=-1).reshape(len(batch), -1).amax(dim=1)


def _family(kind: str, config: Any, X: Any) -> tuple[str, Any]:
    """Follow the loss that transformers itself would choose. Return X too, for it is read."""
    if kind != "label":
        return "bernoulli" if kind == "pixel label" and config.num_labels == 1 else "categorical", X
    problem = getattr(config, "problem_type", None)
    is_multi_label = problem == "multi_label_classification"
    if not is_multi_label and (problem == "regression" or config.num_labels == 1):
        return "gaussian", X
    if problem is None:
        batch, X = first_item(X)
        is_multi_label = _is_multi_hot(batch, config.num_labels)
    return "bernoulli" if is_multi_label else "categorical", X


def _is_multi_hot(batch: Any, classes: int) -> bool:
    """Return whether the batch has a label for each class, in its dict or after its inputs."""
    if isinstance(batch, Mapping):
        labels = batch.get("labels", batch.get("label"))
    else:
        labels = batch[1] if isinstance(batch, list) and len(batch) == 2 else None
    try:
        # Torch's own collator turns each row's list of labels into a list of columns.
        in_columns = isinstance(labels, list) and labels and all(map(torch.is_tensor, labels))
        labels = torch.stack(labels, dim=-1) if in_columns else as_tensor(labels)
    except (InputError, RuntimeError):
        return False
    if labels.ndim != 2 or labels.shape[1] != classes:
        return False
    return labels.is_floating_point() or bool(((labels == 0) | (labels == 1)).all())

"""Texts as the inputs of a transformers model, by that model's own tokenizer."""

from collections.abc import Sequence
from typing import Any

from fisherscope.core.errors import FileError, InputError, failing_as
from fisherscope.core.extras import import_extra
from fisherscope.io.networks.hub import Repository
from fisherscope.io.networks.pretrained import quiet_transformers

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json")
_ELSEWHERE = "Name one with --tokenizer, or pass arrays of token ids."


def tokenized(
    columns: list[list[str]],
    model: Any,
    sources: Sequence[Repository],
    max_length: int | None,
    notes: list[str],
) -> dict[str, Any]:
    """Return keyword arguments for `model`, and add to `notes`.

    A second column is the other half of each pair or, for an encoder-decoder, the target.
    """
    config = getattr(model, "config", None)
    decodes = getattr(config, "is_encoder_decoder", False) and model.can_generate()
    if decodes and len(columns) != 2:
        raise InputError(
            "An encoder-decoder predicts a target from a source. Pass a table or JSON lines, with "
            "--variable SOURCE --variable TARGET."
        )
    with quiet_transformers():
        tokenizer = _tokenizer(sources)
        with failing_as("The tokenizer's model_max_length is no number", "Pass --max-length."):
            limit = max_length or int(min(tokenizer.model_max_length, _positions(model)))

        def encoded(**texts: list[str]) -> dict[str, Any]:
            with failing_as("The tokenizer failed", "Check the texts and --max-length."):
                whole = tokenizer(**texts)
                if not (long := sum(len(ids) > limit for ids in whole["input_ids"])):
                    return dict(whole)
                cut = dict(tokenizer(**texts, truncation=True, max_length=limit))
            if max(map(len, cut["input_ids"])) > limit:
                raise InputError(f"--max-length {limit} leaves no room for a text. Raise it.")
            notes.append(f"Cut {long:,} of {len(columns[0]):,} texts to {limit:,} tokens.")
            return cut

        if not decodes:
            return encoded(**dict(zip(("text", "text_pair"), columns, strict=False)))
        labels = encoded(text_target=columns[1])["input_ids"]
        return encoded(text=columns[0]) | {"labels": labels}


def _tokenizer(sources: Sequence[Repository]) -> Any:
    transformers = import_extra("transformers", extra="huggingface")
    for source in sources:
        # Without its files, transformers makes a tokenizer that knows no words.
        if any(source.file(name) for name in _TOKENIZER_FILES):
            with failing_as(f"Cannot load the tokenizer of {source.name}", _ELSEWHERE):
                found = transformers.AutoTokenizer.from_pretrained(
                    source.name, revision=source.revision, trust_remote_code=False
                )
            if len(found) <= len(set(found.all_special_ids)):
                raise FileError(f"The tokenizer of {source.name} has no vocabulary. {_ELSEWHERE}")
            return found
    raise FileError(f"{sources[0].name} has no tokenizer. {_ELSEWHERE}")


def _positions(model: Any) -> float:
    """Return how many tokens the model's position embeddings allow."""
    for name, part in model.named_modules():
        # RoBERTa and its kin number positions from after the padding index.
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            return part.num_embeddings - part.padding_idx - 1
    most = getattr(getattr(model, "config", None), "max_position_embeddings", None)
    return most if isinstance(most, int) and most > 0 else float("inf")

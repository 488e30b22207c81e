"""A transformers model, or a PEFT adapter on one, with every weight from its checkpoint."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fisherscope.core.errors import FileError, InputError, UnsupportedError, failing_as
from fisherscope.core.extras import import_extra
from fisherscope.core.phrases import first_few
from fisherscope.io.networks.hub import Repository
from fisherscope.io.networks.reading import read_tensors

_IN_PYTHON = "Load it in Python, and pass it to fisherscope.effective_dimension."
_TASKS = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
}
_HEAD_WEIGHT = re.compile(r"(base_model\.)?(model\.)?(classifier(\.out_proj)?|score)\.weight")


def load_pretrained(name: str, base: str | None, notes: list[str]) -> tuple[Any, list[Repository]]:
    """Return the model and the places that it came from, an adapter's first. Add to `notes`."""
    repository = Repository(name)
    with quiet_transformers(), _without_pickles(name):
        adapter = repository.settings("adapter_config.json")
        if adapter is not None:
            model, origin = _with_adapter(repository, adapter, base, notes)
            sources = [repository, origin]
        elif base is not None:
            raise InputError(f"--base is for a PEFT adapter, and {name} is none. Leave it out.")
        else:
            model, sources = _whole_model(repository, None, {}, notes), [repository]
    if unloaded := _unloaded(model):
        raise FileError(
            f"{name} has no usable values for {first_few(unloaded)}, which would be random. Pass a "
            "checkpoint that was trained and saved with them."
        )
    return model, sources


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence its bars and reports, whose findings become errors and warnings here."""
    logging = import_extra("transformers.utils.logging", extra="huggingface")
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        if bars and not (sys.stderr and sys.stderr.isatty()):
            logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()


@contextmanager
def _without_pickles(name: str) -> Iterator[None]:
    """Some models and adapters call torch.load on a further file, whatever they are told."""

    def refuse(file: Any, *_: Any, **__: Any) -> Any:
        raise FileError(f"{name} needs {file}, a pickle, which is never opened. {_IN_PYTHON}")

    load, torch.load = torch.load, refuse  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.load = load


def _whole_model(
    repository: Repository, kind: Any, changes: dict[str, Any], notes: list[str]
) -> Any:
    """Load a model of the class named `kind`, with NaN wherever the checkpoint has no values."""
    transformers, name = import_extra("transformers", extra="huggingface"), repository.name
    config = repository.settings("config.json")
    if config is None:
        raise FileError(f"{name} has no config.json. Pass what save_pretrained wrote.")
    with failing_as(f"Cannot load {name}", _IN_PYTHON):
        kind = kind or (config.get("architectures") or [None])[0]
        if kind is None:
            raise FileError(f"The config.json of {name} names no architecture. {_IN_PYTHON}")
        builder: Any = getattr(transformers, kind, None)
        is_model = isinstance(builder, type) and issubclass(builder, transformers.PreTrainedModel)
        if not is_model and kind not in _TASKS.values():
            raise UnsupportedError(
                f"{name} is a {kind}, which is not part of the installed transformers, and remote "
                f"code is never run. Upgrade transformers or, if you trust the code: {_IN_PYTHON}"
            )
        if config.get("quantization_config"):
            raise UnsupportedError(f"{name} is quantised. Pass the model in floating point.")
        model, report = builder.from_pretrained(
            repository.weights_folder(config),
            use_safetensors=True,
            trust_remote_code=False,
            # A configuration may name kernels on the Hub, which are remote code.
            attn_implementation="eager",
            experts_implementation="eager",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **changes,
        )
    tensors = model.state_dict()
    for key in (*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])):
        if tensors[key].is_floating_point():
            tensors[key].fill_(torch.nan)
    if unused := sorted(report["unexpected_keys"]):
        notes.append(
            f"{name} holds {first_few(unused)}, which {type(model).__name__} does not use."
        )
    if config.get("auto_map"):
        notes.append(f"The code of {name} was not run: this is transformers' own implementation.")
    return model


def _with_adapter(
    repository: Repository, settings: dict[str, Any], base: str | None, notes: list[str]
) -> tuple[Any, Repository]:
    peft, name = import_extra("peft", extra="huggingface"), repository.name
    has_shadow = settings.get("shadow_model") not in (None, "mirror")
    if settings.get("peft_type") == "XLORA" or settings.get("megatron_config") or has_shadow:
        raise UnsupportedError(f"{name} loads further models or code of its own. {_IN_PYTHON}")
    path = repository.safetensors("adapter_model.safetensors")
    revision = None if base else settings.get("revision")
    base = base or settings.get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        raise InputError(f"The adapter {name} does not name its base model. Pass --base.")
    origin, stored = Repository(base, revision), read_tensors(path)
    with failing_as(f"Cannot load the adapter {name} onto {base}", "Check --base."):
        try:
            if origin.file("adapter_config.json"):
                raise FileError(f"{base} is itself an adapter.")
            kind = _TASKS.get(settings.get("task_type") or "")
            kind = kind or (settings.get("auto_mapping") or {}).get("base_model_class")
            model = _whole_model(origin, kind, _head_size(kind, stored), notes)
        except FileError as error:
            raise FileError(f"The base model of {name}: {error} --base names another.") from error
        config = peft.PeftConfig.from_pretrained(str(path.parent))
        # A saved prompt is its embeddings alone, without the encoder that was trained.
        config.inference_mode = config.is_prompt_learning
        mapping = getattr(model, "_checkpoint_conversion_mapping", None)
        renamed = {} if config.is_prompt_learning else {"key_mapping": mapping}
        model = peft.get_peft_model(model, config)
        trained = [
            parameter
            for key, parameter in model.named_parameters()
            if parameter.requires_grad or "prompt_encoder." in key or ".modules_to_save." in key
        ]
        for parameter in trained:
            parameter.detach().fill_(torch.nan)
        outcome = model.load_adapter(
            str(path.parent), "default", is_trainable=True, torch_device="cpu", **renamed
        )
    for parameter in trained:
        parameter.requires_grad_()
    # Before 0.22, PEFT loads a prompt's embeddings and still lists them as unexpected.
    expected = {"prompt_embeddings"} if config.is_prompt_learning else set()
    if unexpected := [key for key in outcome.unexpected_keys if key not in expected]:
        raise FileError(
            f"The adapter {name} holds {first_few(unexpected)}, which has no place in "
            f"{base}. Check --base."
        )
    return model, origin


def _head_size(kind: Any, stored: dict[str, Tensor]) -> dict[str, int]:
    """An adapter's configuration does not record the number of labels; its saved head does."""
    sizes = [len(tensor) for key, tensor in stored.items() if _HEAD_WEIGHT.fullmatch(key)]
    return {"num_labels": sizes[0]} if sizes and str(kind).endswith("Classification") else {}


def _unloaded(model: Any) -> list[str]:
    # PEFT keeps the head that an adapter's own replaces, and never calls it.
    return [
        name
        for name, tensor in model.state_dict().items()
        if ".original_module." not in name and torch.is_tensor(tensor) and tensor.isnan().any()
    ]

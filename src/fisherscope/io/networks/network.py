"""From the names on a command line to a model and its inputs."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import FileError, InputError
from fisherscope.io.networks.factory import SAVE_WEIGHTS, built, load_weights
from fisherscope.io.networks.hub import Repository
from fisherscope.io.networks.pretrained import load_pretrained
from fisherscope.io.networks.reading import ARRAY_SUFFIXES, read_arrays, refuse_pickle, require_file
from fisherscope.io.networks.tokens import tokenized
from fisherscope.models.batch import Batch

_MODELS = "Pass a Hugging Face name or folder, or file.py:factory with --weights."
_ARRAYS = "Save the inputs as .npy, .npz or .safetensors."


@dataclass(frozen=True)
class NetworkFiles:
    """Where a model and its inputs are. Each field is an argument of `fisherscope dimension`."""

    model: str
    inputs: Path
    weights: Path | None = None
    base: str | None = None
    tokenizer: str | None = None
    variables: Sequence[str] = ()
    max_length: int | None = None
    encoding: str | None = None

    @contextmanager
    def opened(self, notes: list[str]) -> Iterator[tuple[Any, Any]]:
        """Yield the model and X, and add to `notes` what the result should say about them."""
        script, _, factory = self.model.rpartition(":")
        is_script = script.endswith(".py")
        # The inputs come first: a slip there should not cost a download.
        X = self._read_inputs(is_script, notes)
        with ExitStack() as stack:
            if is_script:
                _refuse("is for a PEFT adapter", base=self.base)
                model = stack.enter_context(built(Path(script), factory))
                sources: list[Repository] = []
                if self.weights is not None:
                    load_weights(model, self.weights)
                else:
                    notes.append(f"With no --weights, the weights are as {factory} left them.")
            else:
                self._check_pretrained()
                model, sources = load_pretrained(self.model, self.base, notes)
            if isinstance(X, list):
                sources = sources if self.tokenizer is None else [Repository(self.tokenizer)]
                X = tokenized(X, model, sources, self.max_length, notes)
            elif isinstance(X, dict):
                self._check_keywords(model, X)
            yield model, X

    def _read_inputs(self, is_script: bool, notes: list[str]) -> Any:
        """Return arrays, or a list that holds columns of texts."""
        refuse_pickle(self.inputs, _ARRAYS)
        require_file(self.inputs)
        if self.inputs.suffix.lower() in ARRAY_SUFFIXES:
            flags = {"tokenizer": self.tokenizer, "max_length": self.max_length}
            _refuse("is for a file of texts", encoding=self.encoding, **flags)
            return read_arrays(self.inputs, self.variables)
        if is_script and self.tokenizer is None:
            raise InputError(f"{self.inputs} is not arrays. {_ARRAYS} Texts need --tokenizer.")
        if self.max_length is not None:
            whole_number("--max-length", self.max_length)
        # Imported here because it loads pandas.
        from fisherscope.io.networks.texts import read_texts

        return read_texts(self.inputs, self.variables, self.encoding, notes)

    def _check_pretrained(self) -> None:
        if not os.path.isdir(self.model):
            refuse_pickle(Path(self.model), f"{SAVE_WEIGHTS} {_MODELS}")
            if self.model.endswith(".py"):
                raise InputError(f"Name the function that builds the model: {self.model}:factory.")
            if os.path.exists(self.model) or self.model.endswith(".safetensors"):
                raise FileError(f"{self.model} does not say what the model is. {_MODELS}")
            if self.model[:1] in ".~/" or self.model.count("/") > 1:
                raise FileError(f"There is no folder {self.model!r}. {_MODELS}")
        _refuse("is for file.py:factory", weights=self.weights)

    def _check_keywords(self, model: Any, arrays: dict[str, Any]) -> None:
        try:
            inspect.signature(model.forward).bind(**Batch.of(arrays).kwargs)
        except TypeError as error:
            raise InputError(
                f"The arrays of {self.inputs} ({', '.join(arrays)}) are passed by name, and do "
                f"not fit the model's forward ({error}). Choose with --variable."
            ) from None


def _refuse(reason: str, **flags: object) -> None:
    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"--{flag.replace('_', '-')} {reason}. Leave it out.")

"""The files of a Hugging Face model, in a folder or on the Hub, checked to hold no pickle.

Only named files are fetched, and transformers is then given the local folder. Given a name whose
weights are pickled, it would ask the Hub to convert them, which opens a pull request there.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fisherscope.core.errors import FileError, failing_as
from fisherscope.core.extras import import_extra
from fisherscope.io.networks.reading import PICKLE_SUFFIXES

_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass(frozen=True)
class Repository:
    """A folder, or else a name on the Hub and perhaps its branch, tag or commit."""

    name: str
    revision: str | None = None

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    def file(self, name: str) -> Path | None:
        """Return where a file is, after any download, or None if there is no such file."""
        if self.is_local:
            path = Path(self.name, name)
            return path if path.is_file() else None
        hub = import_extra("transformers.utils.hub", extra="huggingface")
        with failing_as(
            f"{self.name} is not a folder, and cannot be fetched from the Hugging Face Hub",
            "Check the name and the connection.",
        ):
            found = hub.cached_file(
                self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
            )
        return None if found is None else Path(found)

    def settings(self, name: str) -> dict[str, Any] | None:
        """Return a JSON file's object, or None if there is no such file."""
        path = self.file(name)
        if path is None:
            return None
        with failing_as(f"{path} is not a JSON object", "Save the model again."):
            return {**json.loads(path.read_bytes())}

    def weights_folder(self, config: dict[str, Any]) -> Path:
        """Return the local folder that holds a whole model's weights, all as safetensors."""
        named = config.get("transformers_weights")
        if named is None:
            named = _WEIGHTS if self.file(_WEIGHTS) or not self.file(_INDEX) else _INDEX
        files = [str(named)]
        if files[0].endswith(".safetensors.index.json"):
            with failing_as(f"{self.name} has no usable {named}", "Save the model again."):
                files = sorted(set(map(str, (self.settings(named) or {})["weight_map"].values())))
        for name in files:
            self.safetensors(name)
        return Path(self.file("config.json") or self.name).parent

    def safetensors(self, name: str) -> Path:
        """Return a file of weights, or say why there is none."""
        is_safe = name.endswith(".safetensors")
        if is_safe and (path := self.file(name)):
            return path
        whole = name in (_WEIGHTS, "adapter_model.safetensors")
        if not is_safe or (whole and self._has_pickles()):
            raise FileError(
                f"{self.name} has only pickled weights, which can run code and are never opened. "
                "If you trust them, load the model in Python and call save_pretrained(folder), "
                "which writes safetensors."
            )
        raise FileError(f"{self.name} has no {name}. Save or download the model again.")

    def _has_pickles(self) -> bool:
        if self.is_local:
            return any(path.suffix in PICKLE_SUFFIXES for path in Path(self.name).iterdir())
        hub = import_extra("transformers.utils.hub", extra="huggingface")
        with failing_as(f"{self.name} has no safetensors weights", "Pickles are never opened."):
            return any(hub.has_file(self.name, name, self.revision) for name in _PICKLED)

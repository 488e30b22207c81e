"""What the verbs that take several named models share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from fisherscope.api.result import Result
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FisherscopeError, InputError

Entry = TypeVar("Entry")


@dataclass(frozen=True, repr=False, eq=False)
class ByModel(Result, Mapping[Any, Entry]):
    """A result that is a read-only mapping from each model's name to its entry."""

    _entries: Mapping[Any, Entry]

    def __getitem__(self, name: Any) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def options_by_model(models: Any, **options: Any) -> dict[Any, dict[str, Any]]:
    """Return each model's own options, from values that are shared or are dicts by name."""
    if not isinstance(models, Mapping) or not models or len(set(map(str, models))) < len(models):
        raise InputError('models must map distinct names to models. Pass {"a": a, "b": b}.')
    for option, value in options.items():
        for name in value.keys() - models.keys() if isinstance(value, Mapping) else ():
            one_of(f"model in {option}=", name, list(map(str, models)))
    return {
        name: {key: v.get(name) if isinstance(v, Mapping) else v for key, v in options.items()}
        for name in models
    }


@contextmanager
def blaming(name: Any) -> Iterator[None]:
    """Put a model's name before any error."""
    try:
        yield
    except FisherscopeError as error:
        raise type(error)(f"Model {name!r}: {error}") from error

"""What every public result can do."""

from abc import ABC, abstractmethod
from typing import Any

from fisherscope.core import strict_json
from fisherscope.render.summary import Summary


class Result(ABC):
    """Prints as a table, and turns into strict JSON.

    Subclasses are `@dataclass(frozen=True, repr=False, eq=False)`.
    """

    @abstractmethod
    def _summary(self) -> Summary: ...

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """Return the JSON fields. Arrays, tensors and dataclasses are converted afterwards."""

    def to_dict(self) -> dict[str, Any]:
        """Return plain dicts, lists and numbers. Infinities are the strings "inf" and "-inf"."""
        return strict_json.plain(self._fields())

    def to_json(self) -> str:
        """Return `to_dict()` as strict JSON."""
        return strict_json.dumps(self._fields())

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

"""Every error that fisherscope raises on purpose. Each message gives the cause and the remedy."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Keyword(NamedTuple):
    """An argument that an `InputError` names, and that a command shows as its flag."""

    name: str
    value: object = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}"

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')} {self.value}".rstrip()


class FisherscopeError(Exception):
    """The base of every error that fisherscope raises for bad or unsupported input.

    Examples:
        >>> import fisherscope as fs
        >>> try:
        ...     fs.Box(1, -1)
        ... except fs.FisherscopeError as error:
        ...     print(error)
        The box is empty: ...
    """


class InputError(FisherscopeError, ValueError):
    """An argument has the wrong type, shape or value. The message is made of its `args`."""

    def __str__(self) -> str:
        return "".join(map(str, self.args))


class UnsupportedError(FisherscopeError):
    """The input is valid, but no right answer can be computed for it."""


class TooLargeError(FisherscopeError):
    """The job exceeds the memory or a stated limit."""


class FileError(FisherscopeError):
    """A file cannot be read or written, or is ambiguous."""


class MissingExtraError(FisherscopeError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def failing_as(problem: str, remedy: str) -> Iterator[None]:
    """Turn whatever another library or the user's own code raises into one message."""
    try:
        yield
    except FisherscopeError:
        raise
    except (Exception, SystemExit) as error:
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 400)
        raise FileError(f"{problem} ({cause.rstrip('.')}). {remedy}") from error

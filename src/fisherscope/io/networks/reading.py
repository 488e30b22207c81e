"""What the readers of networks share: naming the file at fault, and refusing pickles."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from fisherscope.core.errors import FileError, FisherscopeError

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")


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


def require_file(path: Path) -> None:
    with failing_as(f"Cannot read {path}", "Check the path."):
        if not path.is_file():
            reason = "it is not a file" if path.exists() else "there is no such file"
            raise FileError(f"Cannot read {path}: {reason}. Check the path.")


def refuse_pickle(path: Path, remedy: str) -> None:
    """Refuse a file that is named as a pickle, without opening it."""
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise FileError(f"{path} is a pickle, which can run code and is never opened. {remedy}")


def read_tensors(path: Path) -> dict[str, Tensor]:
    require_file(path)
    with failing_as(
        f"{path} is not a safetensors file, or is cut off",
        "Save it with safetensors.torch; pickles are never opened.",
    ):
        return load_file(path)

"""Writes that either finish or leave the old file as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fisherscope.core.errors import FileError
from fisherscope.core.phrases import quoted


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return `path` if a file can be written there. Call it before long work."""
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        with suppress(FileNotFoundError):
            target.stat()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot write {quoted(path)}: {reason}. Choose another name.") from None
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    if not target.parent.is_dir():
        raise FileError(f"Cannot write {path}: the folder {target.parent} is missing. Create it.")
    if not os.access(target.parent, os.W_OK):
        raise FileError(f"Cannot write {path}: the folder is read-only. Choose another.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = check_writable(path)
    draft = target.with_name(f".{secrets.token_hex(6)}{Path(path).suffix[:20]}")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Check the disk and the folder."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()

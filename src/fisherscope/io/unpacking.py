"""Files that come compressed with gzip, bzip2 or xz, or alone in a zip archive."""

import bz2
import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fisherscope.core.errors import FileError, TooLargeError, failing_as
from fisherscope.core.phrases import listed
from fisherscope.io.tables import limits

_STREAMS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# Workbooks and NumPy's .npz files are zip archives too, and have readers of their own.
_OWN_FORMATS = re.compile(r"\[Content_Types\]\.xml|mimetype|xl/.*|.*\.npy")
_CLUTTER = re.compile(r"__MACOSX/.*|.*/|(?:.*/)?(?:\.DS_Store|Thumbs\.db)")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """Yield `path` or, if it is compressed, a temporary copy with its content's own suffix."""
    with failing_as(f"Cannot unpack {path}", "Save it again, with no password."):
        packed = _packed(path)
    if packed is None:
        yield path
        return
    stream, name = packed
    with stream, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "unpacked" + PurePosixPath(name).suffix[:16])
        with failing_as(f"Cannot unpack {path}", "Save it again, or unpack it yourself."):
            # Seeking unpacks and keeps nothing, so a file past the limit never fills the disk.
            if stream.seek(limits.MAX_BYTES + 1) > limits.MAX_BYTES:
                raise TooLargeError(
                    f"Unpacked, the file is over the limit of {limits.MAX_BYTES / 1e9:g} GB. "
                    f"{limits.FEWER_ROWS}"
                )
            stream.seek(0)
            if stream.read(262)[257:] == b"ustar":
                raise FileError(f"{path} is a tar archive. Unpack it, and pass one of its files.")
            stream.seek(0)
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
        yield copy


def _packed(path: Path) -> tuple[IO[bytes], str] | None:
    """Return the content of a compressed file, and its name."""
    # A pipe can be read only once, and a bad path is its reader's to explain.
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(10)
    except OSError:
        return None
    for magic, opener in _STREAMS.items():
        if re.match(magic, start):
            return opener(path), path.stem
    if not (start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path)):
        return None
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not _CLUTTER.fullmatch(name)]
        if any(map(_OWN_FORMATS.fullmatch, names)):
            return None
        if len(names) != 1:
            held = listed(names) or "no file"
            raise FileError(f"{path} is an archive of {held}. Unpack it, and pass one file.")
        limits.check_bytes(archive.getinfo(names[0]).file_size, "Unpacked, the file")
        return archive.open(names[0]), names[0]

"""From a text file's bytes to UTF-8 with Unix line ends."""

import codecs
import re

from fisherscope.core.errors import FileError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_SAMPLE = 2**16


def as_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return `data` in UTF-8, with no byte-order mark and every line ended by a line feed."""
    encoding = encoding or _wide_encoding(data[:_SAMPLE])
    if encoding is not None:
        data = _recode(data, encoding)
    head = data[:_SAMPLE]
    if len(_CONTROLS.findall(head)) > len(head) / 50:
        raise FileError(
            "The file is binary, or text in an unusual encoding. Unpack it if it is compressed, or "
            "save it as UTF-8 text."
        )
    if encoding is None and not _is_utf8(data):
        encoding = _legacy_encoding(data)
        data = _recode(data, encoding)
        notes.append(f"The file is not UTF-8, and is read as {encoding}; --encoding changes that.")
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace(b"\0", b"") if b"\0" in data else data


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Digits and delimiters have one zero byte in UTF-16, always on the same side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 100:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _SAMPLE):
            decoder.decode(data[start : start + _SAMPLE], final=start + _SAMPLE >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _legacy_encoding(data: bytes) -> str:
    first = re.search(rb"[\x80-\xff]", data)
    start = data.rfind(b"\n", 0, first.start()) + 1 if first else 0
    sample = data[start : data.find(b"\n", start + _SAMPLE) + 1 or None]
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    # Western text has lone accents, too few for a detector to tell its code pages apart.
    if sum(runs) <= 2 * len(runs) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", sample):
        return "windows-1252"
    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    if best is None:
        raise FileError("The file is binary, or text in an unknown encoding. Pass --encoding.")
    return best.encoding


def _recode(data: bytes, encoding: str) -> bytes:
    try:
        return data.decode(encoding).encode()
    except LookupError:
        raise FileError(
            f"Unknown --encoding {encoding!r}. Pass one such as utf-8, utf-16 or windows-1252."
        ) from None
    except ValueError as error:
        raise FileError(
            f"The file is not {encoding} text ({error}). Pass the right --encoding, or save the "
            "file as UTF-8."
        ) from None

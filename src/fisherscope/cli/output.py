"""Where a command's result goes: standard output, and the files that its flags name."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fisherscope.core.errors import FileError
from fisherscope.io.atomic import check_writable, replacing

Switch = Annotated[bool, Parameter(negative=())]
Repeated = Annotated[list[str] | None, Parameter(negative=())]


def check_outputs(sources: Iterable[Path | None], **outputs: Path | None) -> None:
    """Refuse, before the long work, an output that could not be written or would do harm."""
    check_suffix(outputs.get("plot"), ".png", ".svg", ".pdf")
    targets = {flag: check_writable(path) for flag, path in outputs.items() if path is not None}
    if len(set(targets.values())) < len(targets):
        raise FileError(f"Two of --{', --'.join(targets)} name the same file. Give each its own.")
    inputs = [source for source in sources if source and os.path.isfile(source)]
    for target in filter(Path.exists, targets.values()):
        if any(map(target.samefile, inputs)):
            raise FileError(f"Writing {target} would overwrite an input. Choose another name.")


def check_suffix(path: Path | None, *suffixes: str) -> None:
    if path is not None and path.suffix.lower() not in suffixes:
        raise FileError(f"Cannot write {path}. End its name in {', '.join(suffixes)}.")


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replace no file until all have been written."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            drafts.enter_context(replacing(path)).write_bytes(content)


def announce(*paths: Path | None, json: bool) -> None:
    for path in filter(None, paths):
        print(f"Wrote {path}", file=sys.stderr if json else sys.stdout)

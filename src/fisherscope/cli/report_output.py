"""Where a report goes: standard output, a page and a plot."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fisherscope.core.errors import FileError
from fisherscope.io.atomic import check_writable, replacing

if TYPE_CHECKING:
    from fisherscope.api.report_result import Report

Switch = Annotated[bool, Parameter(negative=())]

_PICTURES = (".png", ".svg", ".pdf")


def check_outputs(html: Path | None, plot: Path | None, source: Path | None = None) -> None:
    """Refuse, before the long work, an output that could not be written or would do harm."""
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise FileError(f"Cannot draw to {plot}. End its name in {', '.join(_PICTURES)}.")
    targets = [check_writable(path) for path in (html, plot) if path is not None]
    if len(set(targets)) < len(targets):
        raise FileError("--html and --plot name the same file. Give each its own.")
    for target in targets:
        if source is not None and source.exists() and target.exists() and target.samefile(source):
            raise FileError(f"Writing {target} would overwrite the table. Choose another name.")


def deliver(report: "Report", *, html: Path | None, plot: Path | None, json: bool) -> None:
    contents = {}
    if html is not None:
        contents[html] = report.to_html().encode(errors="replace")
    if plot is not None:
        from fisherscope.render.figures import image
        from fisherscope.render.report_plots import overview

        contents[plot] = image(overview(report, managed=False), plot.suffix[1:].lower())
    # No file is replaced until all have been written.
    with ExitStack() as drafts:
        for path, content in contents.items():
            drafts.enter_context(replacing(path)).write_bytes(content)
    print(report.to_json() if json else report)
    for path in contents:
        print(f"Wrote {path}", file=sys.stderr if json else sys.stdout)

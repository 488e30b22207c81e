"""The entry point. Subcommands import torch only when they run, so that help is instant."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from cyclopts import App, CycloptsError

from fisherscope.core.errors import FisherscopeError, Keyword
from fisherscope.core.phrases import quoted
from fisherscope.render.progress import showing_progress

_COMMANDS = {
    "demo": "Compare three models on handwritten digits.",
    "report": "Choose among models for a table.",
    "dimension": "Measure the effective dimension of a trained network.",
    "estimate": "Combine posterior draws into the δ-optimal prediction.",
}

app = App(
    name="fisherscope",
    help="How much of a model can n observations resolve, and how good is its prediction?",
    version=lambda: version("fisherscope"),
    result_action="return_value",
)
for _name, _help in _COMMANDS.items():
    _module = "report" if _name == "demo" else _name
    app.command(f"fisherscope.cli.{_module}:{_name}", name=_name, help=_help)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        # A console that lacks δ or κ should still get its results.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with showing_progress():
            app(arguments, exit_on_error=False, print_error=False)
        if sys.stdout:
            sys.stdout.flush()
    except CycloptsError as error:
        print(f"fisherscope: {error} See fisherscope --help.", file=sys.stderr)
        return 2
    except FisherscopeError as error:
        parts = (part.flag if isinstance(part, Keyword) else part for part in error.args)
        print("fisherscope: ", *parts, sep="", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        _discard_unwritable_output()
        if isinstance(error, BrokenPipeError):
            return 141  # The reader has left, as `head` does.
        action = f"use {quoted(error.filename)}" if error.filename else "write the output"
        with suppress(OSError):
            reason = error.strerror or error
            print(f"fisherscope: Cannot {action}: {reason}. Check the disk.", file=sys.stderr)
        return 1
    return 0


def _discard_unwritable_output() -> None:
    """Python would fail again on its last flush."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

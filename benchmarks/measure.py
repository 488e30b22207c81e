"""Timing, peak memory, and the checks that every benchmark prints."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent
PEERS = str(ROOT / ".venv-peers" / "bin" / "python")


def timed(job: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """Return the shortest of `repeats` runs in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def peak_gb() -> float:
    """Return the most memory that this process has held. Linux only."""
    # getrusage would also count the parent's peak, which survives exec.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def isolated(module: str, function: str, *arguments: Any, python: str = sys.executable) -> Any:
    """Call a function in a new process, so that its peak memory is its own. JSON in and out."""
    call = f"m.{function}(*json.loads(sys.argv[1]))"
    code = f"import json, sys, {module} as m; print('\\n' + json.dumps({call}))"
    command = [python, "-c", code, json.dumps(arguments)]
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def check_agreement(ours: Any, theirs: Any, tolerance: float) -> None:
    """Stop unless two answers agree: the time of a wrong answer means nothing."""
    np.testing.assert_allclose(ours, theirs, rtol=tolerance)


def show(label: str, value: float, unit: str = "") -> None:
    print(f"  {label:<58}{value:>12,.3f} {unit}", flush=True)


def target(
    label: str, value: float, *, least: float = -np.inf, most: float = np.inf, unit: str = ""
) -> None:
    """Print a figure beside its target."""
    goal = f"at least {least:,g}" if least > -np.inf else f"at most {most:,g}"
    show(label, value, f"{unit} (target: {goal}; {'met' if least <= value <= most else 'MISSED'})")

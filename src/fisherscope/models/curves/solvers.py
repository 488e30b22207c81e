"""The tolerance that a function asks of a solver inside it.

On a short, gentle problem a solver's error is a smooth function of the parameters. No probe of
the values can then tell it from the model, though it is large enough to fake information. So one
call is watched, and the tolerances are read as they are passed.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

# These use `rtol` for comparisons and ranks.
_NOT_SOLVERS = ("numpy.", "pandas.", "jax._src.", "torch.", "scipy.linalg", "scipy._lib")
# For each of SciPy's front ends, what rtol and atol are if they are left out.
_DEFAULTS = {"solve_ivp": (1e-3, 1e-6), "odeint": (1.49012e-8, 1.49012e-8)}


def solver_tolerances(call: Callable[[], Any]) -> tuple[float, float]:
    """Return the loosest rtol that `call` passes to a solver, and atol over its largest state."""
    found = [(0.0, 0.0)]

    def watch(frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if event != "return" or not ("rtol" in code.co_varnames or code.co_name in _DEFAULTS):
            return
        module, own = frame.f_globals.get("__name__", ""), frame.f_locals
        if module.startswith("scipy.integrate") and code.co_name in _DEFAULTS:
            asked = own.get("options", own)
            rtol, atol = (
                default if asked.get(name) is None else np.max(asked[name])
                for name, default in zip(("rtol", "atol"), _DEFAULTS[code.co_name], strict=True)
            )
            states = result[0] if isinstance(result, tuple) else getattr(result, "y", result)
            # Concentrations in mol/L can lie far below the default atol.
            found.append((rtol, atol / (np.abs(states).max() or np.inf)))
        elif not module.startswith(_NOT_SOLVERS) and isinstance(own.get("rtol"), float):
            found.append((own["rtol"], 0.0))

    def watched() -> None:
        sys.setprofile(watch)
        with suppress(Exception), np.errstate(all="ignore"):  # The caller has seen it work.
            call()

    # A thread of its own leaves any profiler that the user runs in place.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(watched).result()
    relative, absolute = np.nanmax(found, axis=0).clip(max=1).tolist()
    return (relative, absolute) if relative + absolute > 1e-14 else (0.0, 0.0)


def allowed_errors(values: np.ndarray, relative: float, absolute: float) -> np.ndarray:
    """Return the error that those tolerances leave in values (draws, points, outputs)."""
    sizes = np.abs(values)
    # A value that happens to be small still carries the error of its neighbours.
    local = maximum_filter1d(sizes, 3, axis=1)
    crosses = (values.min(axis=1, keepdims=True) < 0) & (values.max(axis=1, keepdims=True) > 0)
    local += crosses * sizes.mean(axis=1, keepdims=True)
    # A solver bounds the error of each step, and its results are some five times better than that.
    return 0.2 * (relative * local + absolute * sizes.max(axis=1, keepdims=True))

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

# These use `rtol` for comparisons and ranks.
_NOT_SOLVERS = ("numpy.", "pandas.", "jax._src.", "torch.", "scipy.linalg", "scipy._lib")
# For each of SciPy's front ends, what rtol and atol are if they are left out.
_DEFAULTS = {"solve_ivp": (1e-3, 1e-6), "odeint": (1.49012e-8, 1.49012e-8)}


def solver_tolerance(call: Callable[[], Any]) -> float:
    """Return the loosest relative tolerance that `call` passes to a solver, or 0 for none."""
    found = [0.0]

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
            found.append(rtol + atol / (np.abs(states).max() or np.inf))
        elif not module.startswith(_NOT_SOLVERS) and isinstance(own.get("rtol"), float):
            found.append(own["rtol"])

    def watched() -> None:
        sys.setprofile(watch)
        with suppress(Exception), np.errstate(all="ignore"):  # The caller has seen it work.
            call()

    # A thread of its own leaves any profiler that the user runs in place.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(watched).result()
    return float(min(np.nanmax(found), 1)) if np.nanmax(found) > 1e-14 else 0.0

"""What the comments of a CmdStan or RStan file say about its rows."""

import math
import re

from fisherscope.core.errors import FileError

_SETTING = re.compile(r"(\w+) ?= ?(\S+)")
_APPROXIMATIONS = ("variational", "pathfinder", "laplace")


def stan_settings(comments: dict[int, str]) -> dict[str, str]:
    """Return the settings that Stan wrote, or none if another program wrote the file."""
    found = map(_SETTING.match, reversed(comments.values()))
    settings = {match[1]: match[2] for match in found if match}
    return settings if "stan_version_major" in settings else {}


def sampling_lines(comments: dict[int, str], lines: list[int], warnings: list[str]) -> list[int]:
    """Return those of the lines of data that are draws from the posterior."""
    settings = stan_settings(comments)
    method = settings.get("method", "sample")
    if method in ("optimize", "optim"):
        raise FileError("It holds an optimum, not draws. Run CmdStan with the method sample.")
    if method in _APPROXIMATIONS:
        warnings.append(f"Its draws are from the {method} approximation, not from the posterior.")
        return lines[method == "variational" :]  # That method's first row is the mean.
    if method not in ("sample", "sampling"):
        return lines

    def kept(name: str) -> int:
        count, thin = (settings.get(key, "") for key in (name, "thin"))
        step = max(1, int(thin)) if thin.isdecimal() else 1
        return math.ceil(int(count) / step) if count.isdecimal() else 0

    ends = [n for n, comment in comments.items() if comment == "Adaptation terminated"]
    is_fixed = "fixed_param" in (settings.get(k, "").lower() for k in ("algorithm", "sampler_t"))
    if settings.get("save_warmup") in ("1", "true") and not is_fixed:
        lines = lines[kept("num_warmup") or kept("warmup") :]
    if ends:
        lines = [number for number in lines if number > ends[0]]
    if len(lines) < kept("num_samples"):
        warnings.append(
            f"It has {len(lines)} of the {kept('num_samples')} draws that were planned."
        )
    return lines

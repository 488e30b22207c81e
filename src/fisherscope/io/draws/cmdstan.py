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


def sampling_lines(
    comments: dict[int, str], first: dict[str, str], lines: list[int], warnings: list[str]
) -> list[int]:
    """Return those of the lines of data that are draws, given the first one's cells by name."""
    settings = stan_settings(comments)
    method = settings.get("method") or _method_shown(settings, comments, first)
    if method in ("optimize", "optim"):
        raise FileError("It holds an optimum, not draws. Run Stan's method sample.")
    if method in _APPROXIMATIONS:
        warnings.append(f"Its draws are from the {method} approximation, not from the posterior.")
        # That method's first row is the mean, for which it writes no densities.
        is_mean = all(re.fullmatch(r"0?(\.0*)?", first.get(n, "")) for n in ("log_p__", "log_g__"))
        return lines[method == "variational" and is_mean :]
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
    planned = kept("num_samples")
    if settings.get("iter", "").isdecimal() and settings.get("warmup", "").isdecimal():
        settings["draws"] = str(int(settings["iter"]) - int(settings["warmup"]))
        planned = kept("draws")
    if len(lines) < planned:
        warnings.append(f"It has {len(lines)} of the {planned} draws that were planned.")
    return lines


def _method_shown(settings: dict[str, str], comments: dict[int, str], first: dict[str, str]) -> str:
    """RStan names no method, and a file that was saved again has lost its comments."""
    title, algorithm = next(iter(comments.values()), "").lower(), settings.get("algorithm", "")
    if title.startswith("point estimate") or algorithm.lower() in ("lbfgs", "bfgs", "newton"):
        return "optimize"
    if "variational" in title or algorithm in ("meanfield", "fullrank") or "log_g__" in first:
        return "variational"
    return "pathfinder" if "lp_approx__" in first else "laplace" if "log_q__" in first else "sample"

"""What the comments of a CmdStan file say about its rows."""

import math
import re

from fisherscope.core.errors import FileError
from fisherscope.io.draws.cells import Text

_SETTING = re.compile(r"(\w+) ?= ?(\S+)")


def is_cmdstan(text: Text, header: list[str]) -> bool:
    return header[:1] == ["lp__"] or "stan_version_major" in _settings(text)


def sampling_lines(text: Text, lines: list[int], warnings: list[str]) -> list[int]:
    """Return those of the lines of data that are draws from the posterior."""
    settings = _settings(text)
    method = settings.get("method", "sample")
    if settings and not text.complete:
        raise FileError(
            f"Line {max(text.lines)} is cut off: the file ends in the middle of a row. Let the "
            "sampler finish, or delete that line."
        )
    if method == "optimize":
        raise FileError("It holds an optimum, not draws. Run CmdStan with the method sample.")
    if method == "variational":
        return lines[1:]  # The first row is the approximation's mean.

    def kept(name: str) -> int:
        count, thin = (settings.get(key, "") for key in (name, "thin"))
        step = max(1, int(thin)) if thin.isdecimal() else 1
        return math.ceil(int(count) / step) if count.isdecimal() else 0

    if settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") != "fixed_param":
        lines = lines[kept("num_warmup") :] if method == "sample" else lines
    if method == "sample" and len(lines) < kept("num_samples"):
        warnings.append(
            f"It has {len(lines)} of the {kept('num_samples')} draws that were planned."
        )
    return lines


def _settings(text: Text) -> dict[str, str]:
    found = (_SETTING.match(comment) for comment in reversed(text.comments.values()))
    settings = {match[1]: match[2] for match in found if match}
    return settings if "stan_version_major" in settings else {}

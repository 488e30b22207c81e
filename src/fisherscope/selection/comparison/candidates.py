"""The models to compare, from the words that name them."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fisherscope.core.errors import InputError

BASELINE = "baseline"
DEFAULT_MODELS = ("linear", "mlp:8")

_NETWORK = re.compile(r"mlp\s*:\s*([1-9]\d{0,8}(?:\s*[x×]\s*[1-9]\d{0,8})*)", re.ASCII)


@dataclass(frozen=True)
class Candidate:
    """A model to fit. `kind` is "baseline", "linear", "formula" or "network"."""

    name: str
    kind: str
    hidden: tuple[int, ...] = ()


def parse_candidates(models: Any) -> list[Candidate]:
    """Return the baseline and then each distinct model, in the order given."""
    if isinstance(models, str):
        models = _split(models)
    words = list(models) if isinstance(models, Iterable) else [models]
    found = {c.name: c for c in map(parse_candidate, [BASELINE, *words])}
    if len(found) == 1:
        raise InputError("No model was named. Name one or more, such as linear or mlp:8.")
    return list(found.values())


def candidate_names(models: list[str] | None, formulas: list[str]) -> list[str]:
    """Return the names that the flags --models and --formula give."""
    if bare := [formula for formula in formulas if "~" not in formula]:
        raise InputError(f"The formula {bare[0]!r} has no ~. Write it as 'target ~ a * b'.")
    if models is None:
        return ["linear", *formulas] if formulas else list(DEFAULT_MODELS)
    return [*(name for text in models for name in _split(text)), *formulas]


def _split(text: str) -> list[str]:
    return [text] if "~" in text else [word for word in text.split(",") if word.strip()]


def parse_candidate(word: Any) -> Candidate:
    if not isinstance(word, str):
        raise InputError(
            f"A model is named by text, not by a {type(word).__name__}. Pass names such as "
            "'linear', 'mlp:8' or 'y ~ a * b'."
        )
    if "~" in word:
        return Candidate(word.strip(), "formula")
    name = word.strip().lower()
    if name in (BASELINE, "linear"):
        return Candidate(name, name)
    if network := _NETWORK.fullmatch(name):
        hidden = tuple(map(int, re.findall(r"\d+", network[1])))
        return Candidate("mlp:" + "x".join(map(str, hidden)), "network", hidden)
    nearest = difflib.get_close_matches(name, ["linear", "mlp:8", "mlp:32x16"], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(
        f"Unknown model {word!r}.{hint} Use linear, a network by its hidden widths (mlp:8, "
        "mlp:32x16), or a formula such as 'y ~ a * b'."
    )

"""Reference values at 50 digits, made by make_reference.py with mpmath alone."""

import json
from pathlib import Path

_CASES = json.loads(Path(__file__).with_name("reference_values.json").read_text())["cases"]


def _decoded(value):
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    return float(value) if isinstance(value, str) else value


def cases(kind):
    """Return the (inputs, expected) pairs of one kind."""
    found = [
        (case["inputs"], _decoded(case["expected"])) for case in _CASES if case["kind"] == kind
    ]
    assert found, kind
    return found

"""What is known about one parameter, or one function of them."""

import math
from dataclasses import dataclass

REASONS = {
    "never": "no data can determine it",
    "inputs": "these inputs cannot determine it",
    "values": "it is free at these values of the parameters",
    "null": "it moves along a null direction",
    "rough": "the derivatives are too rough to tell",
    "faint": "no value of it shows above the noise",
    "open": "the data leave its interval open",
    "lost": "its profile could not be followed",
}


@dataclass(frozen=True, repr=False)
class Quantity:
    """A parameter, or a function of the parameters, with its 95% interval.

    Attributes:
        expression: Its name, or Python in the parameters' names.
        value: At the parameters that were passed.
        standard_error: From the Fisher matrix there. Infinite along a null direction.
        lower: The lower end. One that the data do not close is infinite, or a bound.
        upper: The upper end.
        determined: Whether the data close both ends.
        reason: Why not: "never", "inputs", "values", "null", "rough", "faint", "open" or "lost".
            Empty if it is determined.
        profiled: Whether the ends come from the profile likelihood, and not the standard error.
    """

    expression: str
    value: float
    standard_error: float
    lower: float
    upper: float
    determined: bool
    reason: str
    profiled: bool

    def __repr__(self) -> str:
        value, error, ends = cells(self)
        method = "profile likelihood" if self.profiled else "from the standard error"
        verdict = f"not determined: {REASONS[self.reason]}" if self.reason else method
        return f"{self.expression} = {value} ± {error}, 95% interval {ends} ({verdict})"


def cells(quantity: Quantity) -> tuple[str, str, str]:
    """Return the value, the standard error and the interval, with the digits that are known."""
    error = quantity.standard_error

    def rounded(value: float) -> str:
        digits = 3
        if 0 < error < abs(value) < math.inf:
            digits = max(3, 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error)))
        return _shown(value, min(digits, 15))

    ends = f"{rounded(quantity.lower)} to {rounded(quantity.upper)}"
    return rounded(quantity.value), _shown(error, 2), ends


def _shown(value: float, digits: int) -> str:
    if 10 ** (digits - 1) <= abs(value) < 1e6:
        return f"{float(f'{value:.{digits}g}'):.0f}"
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"

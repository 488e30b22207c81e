"""COMP_n of the multinomial model, from the series of Mononen and Myllymäki (2008).

exp COMP_n = Σ over k from 0 to n of t_k, with t_0 = 1 and t_k / t_(k-1) = (n-k+1)(K-2+k) / (nk).
"""

import math

import numpy as np
from scipy.special import logsumexp

from fisherscope.core.errors import TooLargeError
from fisherscope.execution.progress import task

_CHUNK = 2**14
_MOST_TERMS = 2e9
# The ratios only fall, so fewer than 2e9 terms this far below the sum cannot change it.
_NEGLIGIBLE = 60.0


def log_multinomial_sum(categories: int, n: int) -> float:
    """Return COMP_n for `categories` outcomes, from about min(n, sqrt(n·categories)) terms."""
    if categories == 1 or n == 0:
        return 0.0
    terms = min(n, math.sqrt(n) * (math.sqrt(categories) + 11))
    if terms > _MOST_TERMS:
        raise TooLargeError(
            f"The exact sum for n={n:.3g} has {terms:.2g} terms that matter. At this size use "
            "fs.complexity, whose error falls as 1/sqrt(n)."
        )
    total = last = 0.0
    with task("Summing", terms) as advance:
        for start in range(0, n, _CHUNK):
            before = np.arange(start, min(start + _CHUNK, n), dtype=np.float64)
            ratios = np.log1p(-before / float(n)) + np.log1p(float(categories - 2) / (before + 1))
            logs = ratios.cumsum()
            total = float(np.logaddexp(total, last + logsumexp(logs)))
            last += float(ratios.sum())
            advance(len(before))
            if last < total - _NEGLIGIBLE:
                break
    return total

"""95% intervals from the scatter of independent replicates."""

from scipy import special


def student_factor(count: int) -> float:
    """Return how many standard errors the interval of a mean of `count` replicates reaches."""
    return float(special.stdtrit(count - 1, 0.975))

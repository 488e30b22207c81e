"""The textbook formulas, at enough digits that their cancellation does not matter."""

import mpmath as mp

DIGITS = 120


def share(p, q, delta):
    p, q, d = mp.mpf(p), mp.mpf(q), mp.mpf(delta)
    if p == q:
        return mp.mpf(0)
    if p == 0:
        return q / d if d > 0 else mp.inf
    if q == 0:
        return p / (1 - d) if d < 1 else mp.inf
    if d in (0, 1):
        return p * mp.log(p / q) - p + q if d == 1 else q * mp.log(q / p) - q + p
    return (d * p + (1 - d) * q - p**d * q ** (1 - d)) / (d * (1 - d))


def exponential_family(log_partition, p, q, delta):
    """D_δ from natural parameters. `log_partition` returns None outside its domain."""
    # KL is the limit, which 1e-40 reaches to forty digits.
    d = {0: mp.mpf("1e-40"), 1: 1 - mp.mpf("1e-40")}.get(delta, mp.mpf(delta))
    blend = log_partition([d * a + (1 - d) * b for a, b in zip(p, q, strict=True)])
    if blend is None:
        return mp.inf
    gap = d * log_partition(p) + (1 - d) * log_partition(q) - blend
    return -mp.expm1(-gap) / (d * (1 - d)) if gap > -1e4 else mp.inf


def normal_partition(eta):
    return eta[0] ** 2 / (2 * eta[1]) - mp.log(eta[1]) / 2 if eta[1] > 0 else None


def multivariate_normal_partition(eta):
    shift, precision = eta
    if min(mp.eigsy(precision, eigvals_only=True)) <= 0:
        return None
    return (shift.T * precision**-1 * shift)[0] / 2 - mp.log(mp.det(precision)) / 2


def gamma_partition(eta):
    return mp.loggamma(eta[0]) - eta[0] * mp.log(eta[1]) if min(eta) > 0 else None


def dirichlet_partition(eta):
    return sum(map(mp.loggamma, eta)) - mp.loggamma(sum(eta)) if min(eta) > 0 else None

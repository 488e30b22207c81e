"""The memory that an ensemble of 1,000 draws × 10,000 inputs × 10 classes needs beyond itself."""

import numpy as np

import fisherscope as fs
from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed

SHAPE = (1000, 10_000, 10)
DELTA = 0.5


def members(dtype: str) -> np.ndarray:
    """Fill the array in place, so that making it sets no higher peak than holding it."""
    random, array = np.random.default_rng(0), np.empty(SHAPE, dtype)
    for draw in array:
        random.random(out=draw, dtype=array.dtype)
        draw /= draw.sum(-1, keepdims=True)
    return array


def measure(dtype: str, chains: int) -> tuple[float, float]:
    """Return the seconds and the extra gigabytes of an estimate and an error split."""
    fs.delta_estimate(fs.Ensemble([[1.0, 1.0]], draw_axis=0), DELTA)  # Loads torch.
    array, student = members(dtype), np.full(SHAPE[1:], 0.1)
    before = peak_gb()

    def job() -> tuple[np.ndarray, np.ndarray]:
        if chains:
            posterior = fs.Ensemble(
                array.reshape(chains, -1, *SHAPE[1:]), chain_axis=0, draw_axis=1
            )
        else:
            posterior = fs.Ensemble(array, draw_axis=0)
        error = fs.generalization_error(posterior, student, DELTA)
        return fs.delta_estimate(posterior, DELTA).measure, error.per_input.total

    seconds, (estimate, errors) = timed(job, repeats=1)
    extra = peak_gb() - before
    roots = np.sqrt(array[:, -50:], dtype=np.float64)
    check_agreement(estimate[-50:], roots.mean(0) ** 2, 1e-10)
    check_agreement(errors[-50:], 2 * ((roots - 0.1**0.5) ** 2).sum(-1).mean(0), 1e-10)
    return seconds, extra


def main() -> None:
    for label, *case in (("float64, fixed", "float64", 0), ("float32, 4 chains", "float32", 4)):
        seconds, extra = isolated("benchmarks.ensemble", "measure", *case)
        show(f"{label}: estimate and error split", seconds, "s")
        target(f"{label}: memory beyond the array", extra, most=0.5, unit="GB")


if __name__ == "__main__":
    main()

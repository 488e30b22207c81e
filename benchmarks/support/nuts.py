"""A linear classifier's posterior by NumPyro's No-U-Turn sampler, in its default float32."""

import time

import numpy as np
from sklearn import datasets

CHAINS, WARM_UP, DRAWS = 4, 200, 250


def table(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training rows, their labels and the held-out rows."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = X / 16 if name == "digits" else (X - X.mean(0)) / X.std(0)
    held_out = np.arange(len(X)) % 4 == 0
    return X[~held_out], y[~held_out], X[held_out]


def nuts(name: str, method: str, path: str) -> tuple[float, float]:
    """Save the held-out logits. Return the seconds of a run with compilation, and without."""
    import jax
    import numpyro
    from numpyro import distributions
    from numpyro.infer import MCMC, NUTS

    X, y, new = table(name)
    X, new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (X, new))
    shape, chosen = (X.shape[1], y.max() + 1), np.eye(y.max() + 1)[y]

    def model() -> None:
        weights = numpyro.sample("weights", distributions.Normal().expand(shape).to_event(2))
        numpyro.factor("y", (jax.nn.log_softmax(X @ weights) * chosen).sum())

    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        counts = {"num_warmup": WARM_UP, "num_samples": DRAWS, "num_chains": CHAINS}
        chains = MCMC(NUTS(model), **counts, chain_method=method, progress_bar=False)
        chains.run(key)
        return chains.get_samples(group_by_chain=True)["weights"]

    seconds = []
    for seed in range(2):
        start = time.perf_counter()
        draws = np.asarray(run(jax.random.key(seed)))
        seconds.append(time.perf_counter() - start)
    np.save(path, new @ draws)
    return seconds[0], seconds[1]

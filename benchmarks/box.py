"""Many draws: a tanh network 4-8-2 at 1,000 parameter values, on 500 inputs."""

import fisherscope as fs
from benchmarks.measure import check_agreement, isolated, show, target, timed
from benchmarks.support import networks

if __name__ == "__main__":
    net, X, thetas = networks.box()
    options = {"n": networks.N, "family": "categorical", "domain": fs.Draws(thetas)}
    ours, result = timed(lambda: fs.effective_dimension(net, X, **options), 5)
    show("fisherscope", ours, "s")
    times = []
    for chunk, float64 in ((None, True), (None, False), (50, False)):
        seconds, value = isolated("benchmarks.support.peers", "nested_vmap", chunk, float64)
        check_agreement(result.value, value, 1e-3)
        show(
            f"nested vmap(jacrev), float{32 << float64} products, chunk_size={chunk}", seconds, "s"
        )
        times.append(seconds)
    target("times faster than nested vmap(jacrev), like for like", times[0] / ours, least=2)
    target("times faster than its fastest form", min(times) / ours, least=2.5)

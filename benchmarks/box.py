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
    for chunk in (None, 50):
        seconds, value = isolated("benchmarks.support.peers", "nested_vmap", chunk)
        check_agreement(result.value, value, 1e-3)
        show(f"nested vmap(jacrev), chunk_size={chunk}", seconds, "s")
        times.append(seconds)
    target("times faster than nested vmap(jacrev)", times[0] / ours, least=2)
    show("times faster than the same in cache-sized chunks", times[1] / ours)

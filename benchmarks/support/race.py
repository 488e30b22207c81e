"""One exact spectrum by fisherscope and by its peers, each in a process of its own."""

import fisherscope as fs
from benchmarks.measure import PEERS, check_agreement, isolated, peak_gb, show, timed
from benchmarks.support import networks


def ours(workload: str, repeats: int) -> tuple[float, float, float]:
    net, X = getattr(networks, workload)()
    seconds, result = timed(
        lambda: fs.effective_dimension(net, X, n=networks.N, family="categorical"), repeats
    )
    assert result.kind == "exact"
    return seconds, result.value, peak_gb()


def race(workload: str, peers: list[str], repeats: int = 3) -> tuple[float, float, float]:
    """Return our time, the fastest peer's, and our peak memory in GB."""
    seconds, value, memory = isolated(__name__, "ours", workload, repeats)
    show("fisherscope", seconds, "s")
    times = []
    for peer in peers:
        arguments = ("at_current_weights", peer, workload, 1 if peer == "curvlinops" else repeats)
        time, theirs = isolated("benchmarks.support.peers", *arguments, python=PEERS)
        check_agreement(value, theirs, 2e-3)
        show(peer, time, "s")
        times.append(time)
    return seconds, min(times), memory

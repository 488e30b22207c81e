"""Jobs on a real dask cluster on loopback give the local results, even when a worker dies."""

import os
import signal
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from torch.utils.data import DataLoader

import fisherscope as fs
from fisherscope.execution import progress
from fisherscope.execution.cluster import ClusterRunner
from fisherscope.fisher.large import products
from fisherscope.fisher.sources.autograd.tapes import RecordedBatch
from tests.dimension.known_integrals import ordered_product, rates_by_autograd
from tests.dimension.small_models import inputs, network


@contextmanager
def local_client(**options):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(scheduler_kwargs={"dashboard": False}, **loopback, **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with local_client(n_workers=2, threads_per_worker=1) as client:
        yield client


def of_a_network(count, **options):
    net, X = network(3, 4, 3), inputs(count, 3)
    return fs.effective_dimension(net, X, n=1e4, family="categorical", **options)


def assert_same(remote, local):
    assert (remote.kind, remote.method, remote.engine) == (local.kind, local.method, local.engine)
    assert remote.warnings == local.warnings
    ends = [[result.value, result.lower, result.upper] for result in (remote, local)]
    np.testing.assert_allclose(*ends, rtol=1e-9)


def parcels(dask_worker):
    return [name for name in dask_worker.plugins if name.startswith("fisherscope")]


@pytest.mark.parametrize(
    "job",
    [
        lambda **options: ordered_product(12).measure(tolerance=0.1, **options),
        lambda **options: of_a_network(20, domain=fs.Draws(inputs(1100, 31)), **options),
        lambda **options: of_a_network(20_000, **options),
        lambda **options: of_a_network(30, max_rank=5, **options),
    ],
    ids=["particles", "draws", "inputs", "bounds"],
)
def test_two_workers_give_the_local_result_and_are_left_clean(job, client):
    assert_same(job(client=client), job())
    assert not any(client.run(parcels).values())


@pytest.mark.parametrize("streamed", [False, True])
def test_the_passes_of_quadrature_are_spread_over_the_workers(streamed, client, monkeypatch):
    monkeypatch.setattr(products, "_SMALL_BYTES", 0)
    monkeypatch.setattr(products, "_PART_INPUTS", 10)
    monkeypatch.setattr("fisherscope.models.inputs._JOIN_INPUTS", 10)
    monkeypatch.setattr("fisherscope.models.inputs._KEEP_BYTES", 0 if streamed else 2**26)
    net, X = network(8, 8, 3), DataLoader(inputs(20, 8), batch_size=10)
    options = {"n": 100, "family": "categorical", "max_rank": 2, "tolerance": 0.4}
    local = fs.effective_dimension(net, X, **options)
    monkeypatch.setattr(RecordedBatch, "add_product", None)  # In this process alone.
    assert_same(fs.effective_dimension(net, X, client=client, **options), local)
    assert local.kind == "interval"


def test_one_worker_with_several_threads_gives_the_local_result(tmp_path):
    options = {"domain": fs.Box(-1, 1), "method": "sobol", "budget": 4096}
    with local_client(n_workers=1, threads_per_worker=3, processes=False) as threaded:
        remote = of_a_network(10, client=threaded, checkpoint=tmp_path, **options)
    assert_same(remote, of_a_network(10, **options))
    with pytest.raises(fs.FisherscopeError, match="closed"):
        of_a_network(10, client=threaded)


def test_what_the_parts_share_is_sent_once_and_both_workers_take_part(client):
    sent = []

    class Shared:
        def __reduce__(self):
            sent.append(1)
            return int, (10,)

    def job(shared, part):
        return {"sum": torch.tensor(shared + part), str(os.getpid()): torch.tensor(1)}

    shared = Shared()
    with closing(ClusterRunner(client)) as runner:
        totals = [runner.total(stage, job, shared, range(20)) for stage in ("first", "second")]
    assert [total["sum"] for total in totals] == [390, 390]
    assert (len(sent), len(totals[0] | totals[1])) == (1, 3)


def test_errors_on_either_side_stay_clear(client):
    lock = threading.Lock()
    locked = fs.FunctionModel(lambda theta: theta if lock else None, [0.0])
    with pytest.raises(fs.FisherscopeError, match="cannot be sent"):
        fs.effective_dimension(locked, n=100, family="gaussian", client=client)
    root = fs.FunctionModel(lambda theta: theta.sqrt(), [1.0])
    with pytest.raises(fs.FisherscopeError, match=r"NaN|finite"):
        fs.effective_dimension(root, n=100, family="gaussian", domain=fs.Box(-1, 1), client=client)


def test_a_worker_killed_in_the_middle_of_a_job_changes_nothing(client):
    victim, steps = min(client.run(os.getpid).values()), []

    @contextmanager
    def kill_on_the_way(label, total):
        def advance(amount):
            steps.append(amount)
            if len(steps) == 12:
                os.kill(victim, signal.SIGKILL)

        yield advance

    token = progress.display.set(kill_on_the_way)
    try:
        remote = rates_by_autograd(10).measure(tolerance=0.05, client=client)
    finally:
        progress.display.reset(token)
    assert len(steps) > 24
    assert victim not in client.run(os.getpid).values()
    assert_same(remote, rates_by_autograd(10).measure(tolerance=0.05))

"""A job that is killed or interrupted resumes, and ends exactly as an unbroken one."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import fisherscope as fs
from fisherscope.execution.runner import Runner
from fisherscope.fisher.engine import Engine
from fisherscope.io.checkpoint import CheckpointRunner
from tests.dimension.known_integrals import rates
from tests.dimension.small_models import inputs, network


@pytest.fixture
def computed(monkeypatch):
    """Record the stage of each part that is really computed. Ctrl-C comes at the `stop`-th."""

    class Log(list):
        stop = None

    log = Log()

    def each(self, stage, job, shared, parts):
        for part in parts:
            # An engine checks itself anew in each run, with a runner of its own.
            if isinstance(shared, Engine):
                if len(log) == log.stop:
                    signal.raise_signal(signal.SIGINT)
                log.append(stage)
            yield job(shared, part)

    monkeypatch.setattr(Runner, "each", each)
    return log


def of_a_network(count=30, seed=0, net_seed=0, data_seed=0, **options):
    net, X = network(3, 4, 3, seed=net_seed), inputs(count, 3, seed=data_seed)
    return fs.effective_dimension(net, X, n=1e4, family="categorical", seed=seed, **options)


@pytest.mark.parametrize(
    "job",
    [
        lambda **options: rates(12).measure(tolerance=0.1, **options),
        lambda **options: of_a_network(domain=fs.Draws(inputs(1100, 31)), **options),
        lambda **options: of_a_network(20_000, **options),
        lambda **options: of_a_network(max_rank=5, tolerance=0.1, **options),
    ],
    ids=["particles", "draws", "inputs", "bounds"],
)
def test_ctrl_c_loses_only_the_part_in_progress(job, computed, tmp_path):
    unbroken, parts = job(), list(computed)
    assert len(parts) > 2
    computed.clear()
    computed.stop = len(parts) * 2 // 3
    with pytest.raises(KeyboardInterrupt):
        job(checkpoint=tmp_path / "job")
    computed.stop = None
    assert job(checkpoint=tmp_path / "job").to_json() == unbroken.to_json()
    assert computed == parts


def test_a_killed_process_resumes(tmp_path, computed):
    code = (
        "import sys; from tests.dimension.known_integrals import rates; "
        "rates(24).measure(tolerance=1e-6, checkpoint=sys.argv[1])"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], cwd=root) as process:
        while len(list(tmp_path.glob("[!.]*"))) < 20 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert process.returncode != 0
    # The same work also serves a looser tolerance.
    unbroken, parts = rates(24).measure(tolerance=0.05), len(computed)
    assert rates(24).measure(tolerance=0.05, checkpoint=tmp_path).to_json() == unbroken.to_json()
    assert len(computed) - parts <= parts - 15


def test_ctrl_c_in_the_middle_of_an_addition_neither_drops_nor_doubles_it(tmp_path):
    class Interrupting(dict):
        def items(self):
            for pair in super().items():
                yield pair
                signal.raise_signal(signal.SIGINT)

    def job(interrupt_at, part):
        sums = {"a": torch.tensor(part), "b": torch.tensor(part)}
        return Interrupting(sums) if part == interrupt_at else sums

    with pytest.raises(KeyboardInterrupt):
        CheckpointRunner(Runner(), tmp_path, {}).total("sum", job, 3, range(6))
    assert CheckpointRunner(Runner(), tmp_path, {}).total("sum", job, 3, range(6)) == {
        "a": 15,
        "b": 15,
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"net_seed": 1}, "model"),
        ({"data_seed": 1}, "data"),
        ({"seed": 1}, "seed"),
        ({"domain": fs.Box(0, 2, where=lambda t: t[0] < t[1])}, "domain"),
        ({"domain": fs.Box(0, 1, where=lambda t: t[0] < t[2])}, "domain"),
        ({"max_rank": 5}, "max_rank"),
    ],
)
def test_a_checkpoint_of_another_job_is_refused(change, words, tmp_path):
    options = {"domain": fs.Box(0, 1, where=lambda t: t[0] < t[1]), "budget": 16}
    of_a_network(checkpoint=tmp_path, **options)
    with pytest.raises(fs.FisherscopeError, match=f"another job.*{words}"):
        of_a_network(checkpoint=tmp_path, **options | change)


def test_a_damaged_part_is_named_and_can_be_deleted(tmp_path):
    value = of_a_network(checkpoint=tmp_path).value
    part = next(path for path in tmp_path.iterdir() if path.name != "job.part")
    part.write_bytes(part.read_bytes()[:-5])
    with pytest.raises(fs.FisherscopeError, match=f"{part.name}.*Delete that file"):
        of_a_network(checkpoint=tmp_path)
    part.unlink()
    assert of_a_network(checkpoint=tmp_path).value == value


def test_other_files_are_never_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "inside"):
        with pytest.raises(fs.FisherscopeError):
            of_a_network(checkpoint=path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_compare_gives_each_model_its_own_folder(tmp_path, computed):
    models = {"a": network(3, 2), "b/c": network(3, 3)}
    texts, counts = [], []
    for _ in range(2):
        results = fs.compare(models, inputs(9, 3), family="categorical", checkpoint=tmp_path / "x")
        texts.append(results.to_json())
        counts.append(len(computed))
    assert texts[0] == texts[1]
    assert counts[0] == counts[1] > 0

import logging

import pytest

from fisherscope.execution import progress
from fisherscope.render import progress as shown


@pytest.mark.parametrize(("step_seconds", "notices"), [(0.5, 0), (3.0, 1)])
def test_outside_a_terminal_a_long_job_says_so_once_and_early(
    step_seconds, notices, caplog, monkeypatch
):
    now = 0.0
    monkeypatch.setattr(shown.time, "monotonic", lambda: now)
    with caplog.at_level(logging.WARNING, "fisherscope"), shown.showing_progress():
        for step in progress.track(range(100), "Steps", 100):
            now += step_seconds
            assert len(caplog.records) == (notices if step > 1 else 0)
    assert all("Steps: roughly 5 min" in record.getMessage() for record in caplog.records)


def test_a_job_that_is_known_to_be_long_says_so_before_it_starts(caplog):
    with caplog.at_level(logging.WARNING, "fisherscope"), shown.showing_progress():
        progress.expect("a quick job", 5)
        progress.expect("a slow job", 590)
        progress.expect("another", 590)
    assert ["a slow job: roughly 10 min" in r.getMessage() for r in caplog.records] == [True]

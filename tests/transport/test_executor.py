"""`resilience.executor` is a working `ThreadPoolExecutor`."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import PATIENCE, eventually


def test_it_returns_results_and_errors_on_no_more_threads_than_it_may(rig):
    with rig.policy().executor(3, "named") as pool:
        assert isinstance(pool, ThreadPoolExecutor)
        names = set(pool.map(lambda _: threading.current_thread().name, range(500)))
        assert len(names) <= 3 and all(name.startswith("named") for name in names)
        assert pool.submit(int, "11", base=2).result() == 3
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
    with pytest.raises(RuntimeError):
        pool.submit(int)


def test_it_runs_as_many_at_once_as_it_has_threads_and_again_after_idling(rig):
    with rig.policy().executor(4) as pool:
        for _ in range(2):
            together = threading.Barrier(4)
            assert sorted(pool.map(together.wait, [PATIENCE] * 4)) == [0, 1, 2, 3]
            threading.Event().wait(0.25)


@pytest.mark.parametrize("cancels", [False, True])
def test_shutting_down_runs_or_cancels_what_is_queued(rig, cancels):
    pool, gate = rig.policy().executor(1), rig.gate()
    running, dropped, queued = pool.submit(gate.wait), pool.submit(int), pool.submit(int)
    eventually(running.running)
    assert dropped.cancel()
    pool.shutdown(wait=False, cancel_futures=cancels)
    gate.set()
    pool.shutdown()
    assert running.result() and queued.done() and queued.cancelled() == cancels


def test_the_interpreter_waits_for_its_work_and_then_exits():
    program = (
        "import time, resilience_grpc\n"
        "pool = resilience_grpc.Resilience.from_yaml('version: 1').executor(1)\n"
        "pool.submit(time.sleep, 0.2), pool.submit(print, 'done')"
    )
    assert subprocess.check_output([sys.executable, "-c", program], timeout=PATIENCE) == b"done\n"

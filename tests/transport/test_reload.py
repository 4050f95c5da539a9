import gc
import os
import subprocess
import sys
import textwrap
import threading
import weakref

import pytest
from grpc import StatusCode

from resilience_grpc import PolicyError, Resilience
from tests.support.clients import Style, in_background
from tests.support.core import watcher
from tests.support.plans import registry_of
from tests.support.rig import in_flight
from tests.support.servers import PATIENCE, Act, Script, eventually, unavailable


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.003)


def policy_with(settings):
    return f"version: 1\nclient: {{defaults: {{{settings}}}}}\n"


def timeout_of(resilience):
    return registry_of(resilience).policy.client.defaults.settings.timeout


def changes(resilience):
    return registry_of(resilience).reloads + registry_of(resilience).failed_reloads


class WatchedFile:
    def __init__(self, path, text):
        self.path = path
        path.write_text(text)
        self.resilience = Resilience.from_file(path, watch=True)

    def save(self, text):
        """None deletes it. Returns once the change has been seen."""
        before = changes(self.resilience)
        if text is None:
            self.path.unlink()
        else:
            self.path.with_suffix(".new").write_text(text)
            self.path.with_suffix(".new").replace(self.path)
        eventually(lambda: changes(self.resilience) > before)


@pytest.fixture
def watched(tmp_path):
    watched = WatchedFile(tmp_path / "policy.yaml", policy_with("timeout: 1m"))
    with watched.resilience:
        yield watched


def test_a_change_reaches_stubs_that_already_exist(rig, runtime, watched):
    script = Script()
    client = rig.client(runtime, rig.server("sync", script), watched.resilience)
    client.call()
    watched.save(policy_with("timeout: 1h"))
    client.call()
    assert [visit.time_remaining > 100 for visit in script.visits] == [False, True]


def test_every_swap_of_a_config_maps_links_is_seen(tmp_path, monkeypatch):
    def publish(minutes):
        (folder := tmp_path / f"..{minutes}").mkdir()
        (folder / "policy.yaml").write_text(policy_with(f"timeout: {minutes}m"))
        (tmp_path / "..data_tmp").symlink_to(folder.name)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish(1)
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    monkeypatch.chdir(tmp_path)
    with Resilience.from_file("policy.yaml", watch=True) as resilience:
        monkeypatch.chdir(tmp_path.parent)
        for minutes in (2, 3, 4):
            publish(minutes)
            eventually(lambda minutes=minutes: timeout_of(resilience) == 60 * minutes)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "empty"), (None, "cannot read"), ("version: 1\nclinet: {}", "clinet")]
)
def test_a_bad_file_keeps_the_last_good_policy_and_is_reported_once(watched, caplog, text, cause):
    watched.save(text)
    eventually(lambda: caplog.records)
    assert timeout_of(watched.resilience) == 60 and cause in watched.resilience.snapshot().policy_error
    watched.save(policy_with("timeout: 1m"))
    snapshot = watched.resilience.snapshot()
    assert (snapshot.reloads, snapshot.failed_reloads, snapshot.policy_error) == (1, 1, None)
    assert [cause in record.getMessage() for record in caplog.records] == [True]


def test_the_file_and_each_overlay_are_watched(tmp_path):
    base, prod = tmp_path / "base.yaml", tmp_path / "prod.yaml"
    base.write_text(policy_with("timeout: 1m"))
    prod.write_text(policy_with("timeout: 2m"))
    with Resilience.from_file(base, overlays=[prod], watch=True) as resilience:
        prod.unlink()
        eventually(lambda: "prod.yaml:1:1: cannot read" in (resilience.snapshot().policy_error or ""))
        assert timeout_of(resilience) == 120
        prod.write_text("version: 1")
        eventually(lambda: timeout_of(resilience) == 60)
        base.write_text(policy_with("timeout: 3m"))
        eventually(lambda: timeout_of(resilience) == 180)


def test_a_bad_file_at_the_start_is_an_error(tmp_path):
    with pytest.raises(PolicyError):
        Resilience.from_file(tmp_path / "missing.yaml", watch=True)


@pytest.mark.thorough
def test_200_reloads_under_load_fail_no_call_close_no_breaker_and_leak_no_permit(rig, watched, caplog):
    caplog.set_level("CRITICAL")

    def text(number):
        limit = ("{limit: 50}", "{limit: adaptive}", "off", "{limit: 60, per: method}")[number % 4]
        further = ("retry: {}", "hedge: {after: 1m}", "collapse: true, fallback: {cache_for: 1h}")[number % 3]
        breaker = f"{{consecutive_failures: 1, open_for: 1h, window: {number + 1}s}}"
        client = policy_with(f"idempotent: true, concurrency: {limit}, {further}, circuit_breaker: {breaker}")
        return (
            f"{client}server: {{load_shedding: {{limit: {number + 50}}}, defaults: {{concurrency: {limit}}}}}"
        )

    resilience, stop, gate = watched.resilience, threading.Event(), rig.gate()
    watched.save(text(0))
    healthy = {
        runtime: rig.client(runtime, rig.server(runtime, Script(), resilience), resilience)
        for runtime in ("sync", "aio")
    }
    broken = rig.client("sync", rig.server("sync", Script(unavailable())), resilience)
    broken.call(upload := Style("sync", "stream_unary", "call"))
    script = Script(Act(hold=gate))
    held = rig.client("sync", rig.server("sync", script, resilience), resilience)
    lasting = held.start(Style("sync", "stream_stream", "iterate"))
    script.held()

    def load(client):
        codes = []
        while not stop.is_set():
            codes.append(client.call().code)
        return codes

    loads = [in_background(load, client) for client in healthy.values()]
    try:
        for number in range(1, 201):
            watched.save(text(number) if number % 5 else f"version: 1\nclient: {number}")
    finally:
        stop.set()
    gate.set()

    assert [set(each.result(PATIENCE)) for each in loads] == [{StatusCode.OK}] * 2
    assert lasting.observed().code is StatusCode.OK
    assert broken.call(upload).error.reason == "circuit_open"
    assert (resilience.snapshot().reloads, resilience.snapshot().failed_reloads) == (161, 40)
    eventually(lambda: in_flight(resilience) == 0)


def test_the_watch_does_not_keep_a_dropped_policy_alive(tmp_path):
    registry = weakref.ref(registry_of(WatchedFile(tmp_path / "policy.yaml", "version: 1").resilience))
    eventually(lambda: gc.collect() is not None and registry() is None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_watch_goes_on_in_a_forked_child(tmp_path):
    program = """
        import os, pathlib, time
        from resilience_grpc import Resilience

        pathlib.Path("policy.yaml").write_text("version: 1")
        resilience = Resilience.from_file("policy.yaml", watch=True)
        if (child := os.fork()) == 0:
            pathlib.Path("policy.yaml").write_text("version: 1 # changed")
            for _ in range(1000):
                time.sleep(0.02)
                if resilience.snapshot().reloads:
                    print("reloaded", flush=True)
                    break
            os._exit(0)
        os.waitpid(child, 0)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.run(command, capture_output=True, timeout=60, cwd=tmp_path).stdout == b"reloaded\n"


def test_a_breaker_that_is_switched_off_and_on_starts_afresh(rig, watched):
    guarded = policy_with("circuit_breaker: {consecutive_failures: 1, open_for: 1h}")
    watched.save(guarded)
    client = rig.client("sync", rig.server("sync", Script(unavailable(), Act())), watched.resilience)
    idle_stub = client.method()
    assert idle_stub.future(b"").code() is StatusCode.UNAVAILABLE
    watched.save("version: 1")
    watched.save(guarded)
    assert client.call().code is StatusCode.OK

"""Lanes of faults that run side by side: processes, calls, the policy file, addresses and two scripts."""

import random
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from ..bookstore.services import SERVICES
from ..launcher.faults import Fault
from ..launcher.store import Store
from .patterns import run_patterns
from .policy_file import BREAKAGES, CHANGES, PolicyFile
from .script import Report, run_script

_FREEZE_SECONDS = 1.5  # Longer than any deadline.
_POLICY_SECONDS = 0.9  # A watcher needs two polls to believe a change.
_CALL_FAULT_SECONDS = 0.5
_ADDRESS_SECONDS = 0.7
_SECONDS_BETWEEN_SCRIPTS = 3.0
_CALL_FAULTS = {
    "outage": Fault(failing=1),
    "flakiness": Fault(failing=0.5),
    "delay": Fault(delay=2),
    "lost replies": Fault(delay=2, holds_replies=True),
}


class _CalledOff(Exception):
    pass


class Havoc:
    def __init__(self, store: Store, policy: PolicyFile, seed: int, longest_calm: float) -> None:
        self.done: Counter[str] = Counter()
        self.replicas = store.addresses["inventory"]  # Those that the callers are told of.
        self.script_report = Report()
        self.pattern_figures: Counter[str] = Counter()
        self.pattern_failure = ""
        self._store, self._policy, self._longest_calm = store, policy, longest_calm
        self._chances = [random.Random(f"{seed} lane {lane}") for lane in range(5)]
        self._called_off = threading.Event()
        # A dead or frozen process takes no command, and none can start on a broken policy file.
        self._service_locks = {name: threading.Lock() for name in store.processes}
        self._policy_lock = threading.Lock()
        self._changes: list[str] = []

    def wreak(self, victims: Sequence[str], kills_a_round: int, is_enough: Callable[[], bool]) -> None:
        """Each lane plays whole rounds, at least one, until `is_enough`. Everything is then left healthy."""

        def play(one_round: Callable[[random.Random], None], chance: random.Random) -> None:
            try:
                with suppress(_CalledOff):
                    one_round(chance)
                    while not is_enough():
                        one_round(chance)
            except BaseException:
                self._called_off.set()
                raise

        def processes(chance: random.Random) -> None:
            for name in chance.sample(victims, kills_a_round):
                self._restart(name, "kill", self._store.kill, chance)
            self._restart(chance.choice(victims), "SIGTERM", self._store.terminate, chance)
            self._freeze(chance)

        with ThreadPoolExecutor(len(self._chances)) as lanes:
            try:
                rounds = processes, self._spoil_calls, self._reload, self._move_replicas, self._run_scripts
                list(lanes.map(play, rounds, self._chances))
            except BaseException:
                self._called_off.set()
                raise
        self._policy.write_good()
        self.replicas = self._store.addresses["inventory"]

    def _restart(self, name: str, kind: str, stop: Callable[[str], None], chance: random.Random) -> None:
        with self._service_locks[name]:
            stop(name)
            with self._policy_lock:
                self._store.restart(name)
        self._rest_after(kind, chance)

    def _freeze(self, chance: random.Random) -> None:
        name = chance.choice(list(self._store.processes))
        with self._service_locks[name]:
            self._store.processes[name].freeze()
            try:
                self._wait(_FREEZE_SECONDS)
            finally:
                self._store.processes[name].thaw()
        self._rest_after("freeze", chance)

    def _spoil_calls(self, chance: random.Random) -> None:
        for kind, fault in _CALL_FAULTS.items():
            names, other = (
                chance.choice(list(SERVICES.values())).process_names,
                chance.choice(list(self._store.proxies)),
            )
            with ExitStack() as stack:
                for name in _some_of(names, chance):
                    stack.enter_context(self._service_locks[name])
                    self._store.processes[name].set_fault(fault)
                    stack.callback(self._store.processes[name].restore)
                self._wait(_CALL_FAULT_SECONDS)
                self._store.proxies[other].reset_connections()
                self.done["reset"] += 1
            self._rest_after(kind, chance)

    def _reload(self, chance: random.Random) -> None:
        for _ in range(3):
            self._changes = self._changes or chance.sample(CHANGES, len(CHANGES))
            self._policy.write_good(self._changes.pop())
            self._wait(_POLICY_SECONDS)
            self.done["reload"] += 1
        with self._policy_lock:
            self._policy.write(chance.choice(BREAKAGES))
            try:
                self._wait(_POLICY_SECONDS)
            finally:
                self._policy.write_good()
        self.done["broken file"] += 1
        self._wait(_POLICY_SECONDS)

    def _move_replicas(self, chance: random.Random) -> None:
        self.replicas = _some_of(self._store.addresses["inventory"], chance)
        self.done["change of replicas"] += 1
        self._wait(_ADDRESS_SECONDS)

    def _run_scripts(self, chance: random.Random) -> None:
        report = run_script(self._store.addresses["inventory"], chance.getrandbits(32))
        self.script_report = self.script_report.plus(report)
        figures, failure = run_patterns(chance.getrandbits(32))
        self.pattern_figures += figures
        self.pattern_failure = self.pattern_failure or failure
        self._wait(_SECONDS_BETWEEN_SCRIPTS)

    def _rest_after(self, kind: str, chance: random.Random) -> None:
        self.done[kind] += 1
        self._wait(chance.uniform(0, self._longest_calm))

    def _wait(self, seconds: float) -> None:
        if self._called_off.wait(seconds):
            raise _CalledOff


def _some_of(names: list[str], chance: random.Random) -> list[str]:
    return chance.sample(names, chance.randint(1, len(names)))

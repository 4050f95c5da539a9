"""Three lanes of faults that run side by side: processes, calls and connections, and the policy file."""

import random
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..launcher.faults import Fault
from ..launcher.store import Store
from .policy_file import BREAKAGES, CHANGES, PolicyFile

_FREEZE_SECONDS = 1.5  # Longer than any deadline.
_POLICY_SECONDS = 0.9  # A watcher needs two polls to believe a change.
_CALL_FAULT_SECONDS = 0.5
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
        self._store, self._policy, self._longest_calm = store, policy, longest_calm
        self._chances = [random.Random(f"{seed} lane {lane}") for lane in range(3)]
        self._called_off = threading.Event()
        # A dead or frozen process takes no command, and none can start on a broken policy file.
        self._service_locks = {name: threading.Lock() for name in store.services}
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
                self._kill(name, chance)
            self._freeze(chance)

        with ThreadPoolExecutor(len(self._chances)) as lanes:
            try:
                list(lanes.map(play, (processes, self._spoil_calls, self._reload), self._chances))
            except BaseException:
                self._called_off.set()
                raise
        self._policy.write_good()

    def _kill(self, name: str, chance: random.Random) -> None:
        with self._service_locks[name]:
            self._store.kill(name)
            with self._policy_lock:
                self._store.restart(name)
        self._rest_after("kill", chance)

    def _freeze(self, chance: random.Random) -> None:
        name = chance.choice(list(self._store.services))
        with self._service_locks[name]:
            self._store.services[name].freeze()
            try:
                self._wait(_FREEZE_SECONDS)
            finally:
                self._store.services[name].thaw()
        self._rest_after("freeze", chance)

    def _spoil_calls(self, chance: random.Random) -> None:
        for kind, fault in _CALL_FAULTS.items():
            name, other = (chance.choice(list(self._store.services)) for _ in range(2))
            with self._service_locks[name]:
                self._store.services[name].set_fault(fault)
                self._wait(_CALL_FAULT_SECONDS)
                self._store.proxies[other].reset_connections()
                self.done["reset"] += 1
                self._store.services[name].restore()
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

    def _rest_after(self, kind: str, chance: random.Random) -> None:
        self.done[kind] += 1
        self._wait(chance.uniform(0, self._longest_calm))

    def _wait(self, seconds: float) -> None:
        if self._called_off.wait(seconds):
            raise _CalledOff

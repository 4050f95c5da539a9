"""What has changed lately, found by comparing each look at the fleet with the one before."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

from .._mechanisms.statistics import WINDOW_SECONDS
from .circuits import Circuit, CircuitKey
from .figures import Condition
from .processes import Process

MAX_EVENTS = 2000
# The same change in many processes is one event.
_TOGETHER_WITHIN = 5.0
# What is found while the dashboard is still connecting did not happen just then.
_CONNECTING = 3.0
_HOLDERS = {"operator": "an operator", "health_check": "its health check"}


class Change(NamedTuple):
    service: str  # In which it happened. Empty for a circuit as a whole.
    text: str
    is_bad: bool
    circuit: CircuitKey | None = None


@dataclass(slots=True)
class Event:
    number: int
    at: float
    change: Change
    addresses: set[str]


class _State(NamedTuple):
    """Something that is wrong for a while. One wording may give way to another before it ends."""

    address: str | None
    service: str
    circuit: CircuitKey | None
    ending: str


_States = Iterator[tuple[_State, str]]


class Events:
    def __init__(self) -> None:
        self.newest_first: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._numbers = count()
        self._started_at: float | None = None
        self._processes: dict[str, Process] = {}
        self._states: dict[_State, str] = {}
        self._shed_at: dict[str, float] = {}

    def update(
        self,
        processes: list[Process],
        circuits: list[Circuit],
        held: Mapping[CircuitKey, Condition],
        now: float,
    ) -> None:
        self._started_at = now if self._started_at is None else self._started_at
        is_connecting = now - self._started_at < _CONNECTING
        before, self._processes = self._processes, {each.address: each for each in processes}
        for address in before | self._processes:
            if address in before or not is_connecting:
                self._record(address, _changes(before.get(address), self._processes.get(address)), now)

        live = {each.address: each for each in processes if each.is_live}
        watched = {each.key: each for each in circuits if not each.is_stale}
        states = dict(self._shedding(before, live.values(), now))
        for process in live.values():
            states.update(_states_of_replicas(process))
        for key, circuit in watched.items():
            states.update(_states_of_circuit(circuit, held[key]))
        for state in self._states.keys() - states.keys():
            # What can no longer be seen is not known to have ended.
            if (state.address is None or state.address in live) and (
                state.circuit is None or state.circuit in watched
            ):
                self._record(state.address, [Change(state.service, state.ending, False, state.circuit)], now)
        for state, text in states.items():
            if text and text != self._states.get(state):
                said = f"{text} before the dashboard started" if is_connecting else text
                self._record(state.address, [Change(state.service, said, True, state.circuit)], now)
        self._states = states

    def _shedding(self, before: dict[str, Process], live: Iterable[Process], now: float) -> _States:
        self._shed_at = {address: at for address, at in self._shed_at.items() if now - at < WINDOW_SECONDS}
        for process in live:
            if process.snapshot.shed_calls > before.get(process.address, process).snapshot.shed_calls:
                self._shed_at[process.address] = now
            if process.address in self._shed_at:
                yield _State(process.address, process.service, None, "stopped shedding load"), "shedding load"

    def _record(self, address: str | None, changes: Iterable[Change], now: float) -> None:
        for change in changes:
            recent = takewhile(lambda event: now - event.at < _TOGETHER_WITHIN, self.newest_first)
            event = next((each for each in recent if each.change == change), None)
            if event is None or address is None or address in event.addresses:
                self.newest_first.appendleft(event := Event(next(self._numbers), now, change, set()))
            if address is not None:
                event.addresses.add(address)


def _states_of_circuit(circuit: Circuit, held: Condition) -> _States:
    key = circuit.key
    if held.is_trouble:
        # An open breaker has an event of its own.
        yield _State(None, "", key, "recovered"), "" if held is Condition.OPEN else held.word
    for process, figures in circuit.members:
        for breaker in figures.breakers:
            if breaker.held_by or breaker.state != "closed":
                holder = _HOLDERS.get(breaker.held_by or "", "something unknown")
                text = f"breaker held {breaker.state} by {holder}" if breaker.held_by else "breaker opened"
                yield _State(process.address, process.service, key, "breaker closed"), text
        if figures.counts.faults:
            yield _State(process.address, process.service, key, "no more faults injected"), "faults injected"


def _states_of_replicas(process: Process) -> _States:
    for replica in process.snapshot.replicas:
        if replica.state != "serving":
            ending = f"replica {replica.address} no longer {replica.state}"
            yield (
                _State(process.address, process.service, None, ending),
                f"replica {replica.address} {replica.state}",
            )


def _changes(before: Process | None, after: Process | None) -> Iterator[Change]:
    if after is None:
        if before is not None:
            yield Change(before.service, "process left", False)
    elif before is None or before.reading.process_id != after.reading.process_id:
        yield Change(after.service, "process joined" if before is None else "process restarted", False)
    elif before.is_live != after.is_live:
        yield Change(after.service, "process back" if after.is_live else "process lost", not after.is_live)
    else:
        if after.snapshot.reloads > before.snapshot.reloads:
            yield Change(after.service, "policy reloaded", False)
        if after.snapshot.failed_reloads > before.snapshot.failed_reloads:
            yield Change(after.service, "policy failed to reload", True)

"""What the dashboard remembers between looks: each circuit's traffic, its place on the page, and events."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from .._admin.reading import unused_entries
from . import views
from .circuits import Circuit, CircuitKey, merge
from .diagnosis import Diagnosis, Name, diagnose
from .figures import Condition
from .map_view import causes_view, map_view
from .processes import Process, Roster
from .search import matcher, mistake_in
from .service_map import Service, map_services
from .subscription import Sighting
from .timeline import Timeline
from .views import Json, Point

MAX_CARDS = 300
MAX_HISTORIES = 5000
HISTORY_POINTS = 120  # One a second.
SINKS_AFTER = 5.0
# Snapshots are not taken together, so for a moment trouble may show in a caller and not yet in its callee.
CONFIRMED_AFTER = 1.5
_EVENTS_SHOWN = 30

# A probe, or a pause between calls, is no reason to move a card.
_RANKS_WITH = {Condition.HALF_OPEN: Condition.OPEN, Condition.IDLE: Condition.HEALTHY}


class _Rank(NamedTuple):
    condition: Condition
    is_partly_closed: bool


class Board:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._now = -math.inf
        self._second = 0
        self._sightings: Sequence[Sighting] = ()
        self._roster, self._timeline = Roster(), Timeline()
        self._services: list[Service] = []
        self._diagnosis: Diagnosis = {}
        self._mended: set[Name] = set()
        self._found_at: dict[tuple[str, bool], float] = {}
        self._processes: list[Process] = []
        self._circuits: list[Circuit] = []
        self._histories: dict[CircuitKey, deque[Point | None]] = {}
        self._ranks: dict[CircuitKey, tuple[_Rank, float]] = {}  # With when it was last deserved.

    def update(self, sightings: Sequence[Sighting], now: float) -> None:
        self._now, self._sightings = now, sightings
        self._processes = self._roster.update(sightings, now)
        circuits = merge(self._processes, self._roster.names)
        self._ranks = {circuit.key: self._rank(circuit) for circuit in circuits}
        self._circuits = sorted(circuits, key=self._place)
        self._record_traffic()
        self._services = map_services(self._processes, self._circuits)
        found, self._mended = diagnose(self._services, self._diagnosis, self._mended)
        self._found_at = {each.place: self._found_at.get(each.place, now) for each in found}
        self._diagnosis = {it: found[it] for it in found if now - self._found_at[it.place] >= CONFIRMED_AFTER}
        self._timeline.update(self._processes, self._diagnosis, now)

    def view(self, search: str = "", opened: str = "") -> Json:
        """The worst of the circuits that match `search`, and the details of the one whose id is `opened`."""
        matching = list(filter(matcher(search), self._circuits))
        processes = [views.process(each, self._now) for each in self._processes]
        processes += [views.unanswered(each, self._now) for each in self._sightings if each.reading is None]
        return {
            "processes": processes,
            "causes": causes_view(self._services, self._diagnosis),
            "is_diagnosing": bool(self._found_at),
            "unused_entries": unused_entries([each.reading for each in self._processes])[:MAX_CARDS],
            "mistake": "" if matching else mistake_in(search, self._circuits),
            "conditions": Counter(circuit.condition.group for circuit in self._circuits),
            "total": len(self._circuits),
            "matching": len(matching),
            "circuits": [self._card(circuit) for circuit in matching[:MAX_CARDS]],
            "map": map_view(self._services, self._diagnosis),
            "events": [
                views.event(each, self._now) for each in islice(self._timeline.newest_first, _EVENTS_SHOWN)
            ],
            "opened": self._details(opened) if opened else None,
        }

    def _card(self, circuit: Circuit) -> Json:
        _, deserved_at = self._ranks[circuit.key]
        return views.card(circuit, self._histories.get(circuit.key, ()), was_worse=deserved_at < self._now)

    def _details(self, wanted: str) -> Json | None:
        circuit = next((each for each in self._circuits if each.key.id == wanted), None)
        if circuit is None:
            return None
        names = [each.name for each in circuit.figures.breakers] + [it.address for it in circuit.replicas()]
        subjects = {("", None), *((name, circuit.key.target) for name in names)}
        events = (
            views.event(entry, self._now)
            for entry in self._timeline.newest_first
            if (entry.change.subject, entry.change.target) in subjects
            and entry.change.service in (*circuit.by_service, *circuit.callees)
        )
        return self._card(circuit) | views.details(circuit) | {"events": list(islice(events, _EVENTS_SHOWN))}

    def _rank(self, circuit: Circuit) -> tuple[_Rank, float]:
        """A card rises at once and sinks late, so that one on a threshold does not jump back and forth."""
        condition = _RANKS_WITH.get(circuit.condition, circuit.condition)
        is_closed_somewhere = any(breaker.state == "closed" for breaker in circuit.figures.breakers)
        deserved = _Rank(condition, condition is Condition.OPEN and is_closed_somewhere)
        held, since = self._ranks.get(circuit.key, (deserved, self._now))
        if held < deserved and self._now - since < SINKS_AFTER:
            return held, since
        return deserved, self._now

    def _place(self, circuit: Circuit) -> tuple[_Rank, str, str, str]:
        method, side, target = circuit.key
        return self._ranks[circuit.key][0], method, side, target or ""

    def _record_traffic(self) -> None:
        second = math.floor(self._now)
        elapsed, self._second = min(second - self._second, HISTORY_POINTS), second
        known, self._histories = self._histories, {}
        for circuit in self._circuits[:MAX_HISTORIES]:
            calls, unserved = circuit.figures.recent_rate, circuit.figures.recent_unserved_rate
            point = None if circuit.is_stale else (round(calls, 1), round(unserved, 1))
            if (history := known.get(circuit.key)) is None:
                history = deque([point], HISTORY_POINTS)
            else:
                history.extend([point] * elapsed)
            self._histories[circuit.key] = history

"""What the dashboard remembers between looks: each circuit's traffic, its place on the page, and events."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from . import views
from .circuits import Circuit, CircuitKey, merge
from .events import Events
from .figures import Condition
from .map_view import map_view
from .names import Names
from .processes import Process, identify
from .search import matcher
from .service_map import map_services
from .sources import Sighting
from .views import Json, Point

MAX_CARDS = 300
MAX_HISTORIES = 5000
HISTORY_POINTS = 120  # One a second.
SINKS_AFTER = 5.0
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
        self._names, self._events = Names(), Events()
        self._processes: list[Process] = []
        self._circuits: list[Circuit] = []
        self._histories: dict[CircuitKey, deque[Point | None]] = {}
        self._ranks: dict[CircuitKey, tuple[_Rank, float]] = {}  # With when it was last deserved.

    def update(self, sightings: Sequence[Sighting], now: float) -> None:
        self._now, self._sightings = now, sightings
        self._processes = identify(sightings, self._names, now)
        circuits = merge(self._processes, self._names)
        self._ranks = {circuit.key: self._rank(circuit) for circuit in circuits}
        self._circuits = sorted(circuits, key=self._place)
        self._record_traffic()
        held = {key: rank.condition for key, (rank, _) in self._ranks.items()}
        self._events.update(self._processes, self._circuits, held, now)

    def view(self, search: str = "", opened: str = "") -> Json:
        """The worst of the circuits that match `search`, and the details of the one whose id is `opened`."""
        matching = list(filter(matcher(search), self._circuits))
        return {
            "processes": [views.process(sighting, self._names, self._now) for sighting in self._sightings],
            "conditions": Counter(circuit.condition.group for circuit in self._circuits),
            "total": len(self._circuits),
            "matching": len(matching),
            "circuits": [self._card(circuit) for circuit in matching[:MAX_CARDS]],
            "map": map_view(map_services(self._processes, self._circuits)),
            "events": [
                views.event(each, self._now) for each in islice(self._events.newest_first, _EVENTS_SHOWN)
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
        events = (
            views.event(event, self._now)
            for event in self._events.newest_first
            if event.change.circuit == circuit.key
            or (
                event.change.circuit is None
                and event.change.service in (*circuit.by_service, *circuit.callees)
            )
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
            point = None if circuit.is_stale else Point.of(circuit)
            if (history := known.get(circuit.key)) is None:
                history = deque([point], HISTORY_POINTS)
            else:
                history.extend([point] * elapsed)
            self._histories[circuit.key] = history

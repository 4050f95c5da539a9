"""What the dashboard remembers between looks: each circuit's traffic and its place on the page."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from .circuits import Circuit, CircuitKey, Condition, merge
from .sources import Sighting
from .views import Json, Point, card, condition_name, process

MAX_CARDS = 300
MAX_HISTORIES = 5000
HISTORY_POINTS = 120  # One a second.
SINKS_AFTER = 5.0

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
        self._circuits: list[Circuit] = []
        self._histories: dict[CircuitKey, deque[Point | None]] = {}
        self._ranks: dict[CircuitKey, tuple[_Rank, float]] = {}  # With when it was last deserved.

    def update(self, sightings: Sequence[Sighting], now: float) -> None:
        self._now, self._sightings = now, sightings
        circuits = merge(sightings, now)
        self._ranks = {circuit.key: self._rank(circuit) for circuit in circuits}
        self._circuits = sorted(circuits, key=self._place)
        self._record_traffic()

    def view(self, search: str = "") -> Json:
        """The worst of the circuits that match every word of `search`."""
        words = search.casefold().split()
        matching = [circuit for circuit in self._circuits if _matches(circuit, words)]
        return {
            "processes": [process(sighting, self._now) for sighting in self._sightings],
            "conditions": Counter(condition_name(circuit.condition) for circuit in self._circuits),
            "total": len(self._circuits),
            "matching": len(matching),
            "circuits": [self._card(circuit) for circuit in matching[:MAX_CARDS]],
        }

    def _card(self, circuit: Circuit) -> Json:
        _, deserved_at = self._ranks[circuit.key]
        return card(circuit, self._histories.get(circuit.key, ()), was_worse=deserved_at < self._now)

    def _rank(self, circuit: Circuit) -> tuple[_Rank, float]:
        """A card rises at once and sinks late, so that one on a threshold does not jump back and forth."""
        condition = _RANKS_WITH.get(circuit.condition, circuit.condition)
        deserved = _Rank(
            condition, condition is Condition.OPEN and bool(circuit.addresses_in_state("closed"))
        )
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


def _matches(circuit: Circuit, words: list[str]) -> bool:
    if not words:
        return True
    text = " ".join(filter(None, (*circuit.key, f"is:{condition_name(circuit.condition)}"))).casefold()
    return all(word in text for word in words)

"""The queue that decides who is served under overload: by priority, and then by rank.

Every call of one request has the same rank, so a request is served or refused whole (as in WeChat's DAGOR).

A calm queue is first come, first served within each priority. An overloaded one is short, and serves the
lowest rank first. When it is full, its worst call is pushed out, and the *cutoff* moves down to that call:
anything as bad is refused on arrival. While the queue is empty the cutoff climbs, ever faster, and at the top
the overload is over.
"""

from collections.abc import Hashable

from ..._policy.values import RANKS, Priority
from ..ticket import Ticket

_TOP = RANKS * len(Priority)
_HIGHEST = int(Priority.CRITICAL)
_CLIMB = 0.002  # Of the ranks being served, times the turns in a row that found nobody waiting.


def level_of(priority: Priority, rank: int) -> int:
    """A call's place in the order of service."""
    return (_HIGHEST - priority) * RANKS + rank


class RankedQueue:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._move_cutoff(_TOP)
        self._idle_turns = 0
        self._lanes: list[dict[Hashable, tuple[int, float, Ticket]]] = [{} for _ in Priority]

    @property
    def has_any_under_cutoff(self) -> bool:
        return any(entry[0] < self._cutoff for lane in self._lanes for entry in lane.values())

    def admitted_ranks(self, level: int) -> int:
        """How many are being served at this level's priority."""
        return max(0, min(RANKS, int(self._cutoff) - level // RANKS * RANKS))

    def refuses(self, level: int) -> bool:
        return level >= self._cutoff

    def oldest_arrival(self, otherwise: float) -> float:
        return min((next(iter(lane.values()))[1] for lane in self._lanes if lane), default=otherwise)

    def add(self, ticket: Ticket, level: int, now: float) -> None:
        self._lanes[level // RANKS][ticket.holder] = level, now, ticket

    def remove(self, ticket: Ticket) -> None:
        for lane in self._lanes:
            lane.pop(ticket.holder, None)

    def best(self) -> Ticket:
        waiting = next(lane for lane in self._lanes if lane).values()
        return (min(waiting, key=_level) if self.is_overloaded else next(iter(waiting)))[2]

    def push_out_worst(self) -> list[Ticket]:
        """The caller must refuse them. Once it is overloaded, a request's calls go together."""
        waiting = next(lane for lane in reversed(self._lanes) if lane).values()
        level, _, ticket = max(reversed(waiting), key=_level)
        is_alone = not self.is_overloaded or level == _level(min(waiting, key=_level))
        self._move_cutoff(min(self._cutoff, level))
        self._idle_turns = 0
        return [ticket] if is_alone else [each[2] for each in waiting if each[0] == level]

    def note_turn(self, was_idle: bool) -> None:
        self._idle_turns = self._idle_turns + 1 if was_idle else 0
        if was_idle and self.is_overloaded:
            self._move_cutoff(self._cutoff + self._idle_turns * _CLIMB * (self._cutoff % RANKS + RANKS / 20))

    def relax(self) -> None:
        self._move_cutoff(_TOP)

    def _move_cutoff(self, cutoff: float) -> None:
        self._cutoff: float = cutoff
        self.is_overloaded: bool = cutoff < _TOP


def _level(entry: tuple[int, float, Ticket]) -> int:
    return entry[0]

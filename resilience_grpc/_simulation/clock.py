import heapq
import itertools
import math
from collections.abc import Callable


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class VirtualClock:
    """A `Scheduler` whose time jumps from one timer to the next. Timers due together run in the order set."""

    def __init__(self, time: float = 0.0) -> None:
        self.time = time
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self.time

    def is_available(self) -> bool:
        return True

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        due = self.time + delay if delay > 0 else self.time
        heapq.heappush(self._timers, (due, next(self._order), timer))
        return timer

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.call_later(0.0, callback)

    def run(self, seconds: float | None = None) -> None:
        """Advances by `seconds`, or until nothing is left to do."""
        self.run_until(math.inf if seconds is None else self.time + seconds)

    def run_next(self) -> None:
        """Advances to the next timer, of which there must be one."""
        self.run_until(self._timers[0][0])

    def run_until(self, end: float) -> None:
        timers = self._timers
        while timers and timers[0][0] <= end:
            due, _, timer = heapq.heappop(timers)
            if (callback := timer.callback) is not None:
                # Its owner may keep the timer, and that cycle would wait for the garbage collector.
                timer.callback = None
                self.time = due
                callback()
        if end != math.inf:
            self.time = end

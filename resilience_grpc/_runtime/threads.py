import weakref
from collections.abc import Callable

from .loops import Loops
from .timer_thread import TimerThread
from .workers import Workers


class Threads:
    """The background threads of one `Resilience`. None is started until it is needed."""

    def __init__(self) -> None:
        self.timers = TimerThread("resilience-timers")
        self.reloads = TimerThread("resilience-reloads")
        self.is_closed = False
        self._aside = TimerThread("resilience-headers")
        self._timer_threads = (self.timers, self.reloads, self._aside)
        self.reset()

    def pool(self, owner: object, name: str) -> Workers:
        """Threads that work for `owner` alone."""
        return self._pools.get(owner) or self._pools.setdefault(owner, Workers(f"resilience-{name}"))

    def run_aside(self, work: Callable[[], object]) -> None:
        """For work of ours that waits on grpcio for a moment. No user's callback can hold it up."""
        (self._aside if self._aside.is_available() else self.timers).call_soon(work)

    def run_on_worker(self, work: Callable[[], object]) -> None:
        """If the system has no thread to give, the caller does the work."""
        try:
            self.workers.run(work)
        except RuntimeError:
            work()

    def reset(self) -> None:
        self.loops = Loops()
        self.workers = Workers("resilience-worker")
        self._pools: weakref.WeakKeyDictionary[object, Workers] = weakref.WeakKeyDictionary()
        for thread in self._timer_threads:
            thread.reset()

    def close(self) -> None:
        self.is_closed = True
        for thread in self._timer_threads:
            thread.close()
        for workers in (self.workers, *self._pools.values()):
            workers.close()

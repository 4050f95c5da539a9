import threading
import weakref
from collections.abc import Callable
from functools import partial

from .timer_thread import TimerThread, run_callback
from .workers import Workers


class Threads:
    """The background threads of one `Resilience`. None is started until it is needed."""

    def __init__(self) -> None:
        self.timers = TimerThread("resilience-timers")
        self.reloads = TimerThread("resilience-reloads")
        self.is_closed = False
        self._callbacks = TimerThread("resilience-callbacks")
        self._aside = TimerThread("resilience-headers")
        self._timer_threads = (self.timers, self.reloads, self._callbacks, self._aside)
        self._local = threading.local()
        self.reset()

    @property
    def in_user_callback(self) -> bool:
        return getattr(self._local, "in_callback", False)

    def pool(self, owner: object, name: str) -> Workers:
        """Threads that work for `owner` alone."""
        return self._pools.get(owner) or self._pools.setdefault(owner, Workers(f"resilience-{name}"))

    def run_aside(self, work: Callable[[], object]) -> None:
        """For work of ours that waits on grpcio for a moment. No user's callback can hold it up."""
        self._aside.call_soon(work)

    def run_user_callback(self, callback: Callable[[], object]) -> None:
        # A user's callback may block, and every retry in the process waits on the timer thread.
        if self.timers.is_current() or self._aside.is_current():
            self._callbacks.call_soon(partial(self.run_user_callback, callback))
            return
        outer, self._local.in_callback = self.in_user_callback, True
        try:
            run_callback(callback)
        finally:
            self._local.in_callback = outer

    def reset(self) -> None:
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

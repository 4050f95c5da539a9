import threading
from collections.abc import Callable
from functools import partial

from .timer_thread import TimerThread, run_callback


class Threads:
    """The background threads of one `Resilience`."""

    def __init__(self) -> None:
        self.timers = TimerThread("resilience-timers")
        self._callbacks = TimerThread("resilience-callbacks")
        self._aside = TimerThread("resilience-headers")
        self._local = threading.local()

    @property
    def in_user_callback(self) -> bool:
        return getattr(self._local, "in_callback", False)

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
        for thread in (self.timers, self._callbacks, self._aside):
            thread.reset()

    def close(self) -> None:
        for thread in (self.timers, self._callbacks, self._aside):
            thread.close()

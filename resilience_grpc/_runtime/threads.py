import threading
from collections.abc import Callable
from functools import partial

from .timer_thread import TimerThread, run_callback


class Threads:
    """The background threads of one `Resilience`."""

    def __init__(self) -> None:
        self.timers = TimerThread("resilience-timers")
        self._callbacks = TimerThread("resilience-callbacks")
        self._local = threading.local()

    @property
    def in_user_callback(self) -> bool:
        return getattr(self._local, "in_callback", False)

    def run_aside(self, work: Callable[[], object]) -> None:
        """For work that may block."""
        self._callbacks.call_soon(work)

    def run_user_callback(self, callback: Callable[[], object]) -> None:
        # A user's callback may block, and every retry in the process waits on the timer thread.
        if self.timers.is_current():
            self.run_aside(partial(self.run_user_callback, callback))
            return
        outer, self._local.in_callback = self.in_user_callback, True
        try:
            run_callback(callback)
        finally:
            self._local.in_callback = outer

    def reset(self) -> None:
        self.timers.reset()
        self._callbacks.reset()

    def close(self) -> None:
        self.timers.close()
        self._callbacks.close()

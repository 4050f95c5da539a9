from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> object: ...


class Scheduler(Protocol):
    """A clock: a timer thread, an event loop, or virtual time."""

    def now(self) -> float: ...

    def is_available(self) -> bool:
        """False while the system has no thread to give. Timers then wait, so no call should rely on one."""

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer: ...

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Safe from any thread, and from a finaliser."""

"""The result of a unary call, in a form that threads and event loops can both wait for."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from grpc import StatusCode

from ..classify import ABANDONED, Verdict
from ..wire import Trailer


class Result(NamedTuple):
    """What a caller gets."""

    code: StatusCode
    response: Any = None
    error: BaseException | None = None  # What the caller catches. If None, one is made from the code.
    details: str = ""
    origin: Any = None  # The finished call that answers for the metadata.
    verdict: Verdict | None = None  # For a caller who shared the work, and sent nothing.
    degraded: str | None = None


# A consumer settles a promise with one of these to say that it has stopped waiting.
CANCELLED = Result(
    StatusCode.CANCELLED,
    details="Locally cancelled by application!",
    verdict=ABANDONED._replace(trailer=Trailer(sealed=True)),
)
EXPIRED = Result(StatusCode.DEADLINE_EXCEEDED, details="Deadline Exceeded")


class Promise:
    """Settled once, by whoever is first. Callbacks run in order on that thread, and must not block."""

    result: Result | None = None

    def __init__(self) -> None:
        self._callbacks: list[Callable[[Result], object]] = []
        self._lock = threading.Lock()

    def settle(self, result: Result) -> bool:
        with self._lock:
            if self.result is not None:
                return False
            self.result = result
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback(result)
        return True

    def cancel(self) -> bool:
        return self.settle(CANCELLED)

    def when_settled(self, callback: Callable[[Result], object]) -> None:
        with self._lock:
            if (result := self.result) is None:
                self._callbacks.append(callback)
                return
        callback(result)


def settled(result: Result) -> Promise:
    promise = Promise()
    promise.result = result
    return promise

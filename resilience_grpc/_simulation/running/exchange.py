"""One attempt on the wire. It takes no time to travel."""

from collections.abc import Callable
from typing import Any, Protocol

from grpc import StatusCode

from ..._core.wire import Metadata
from ..clock import Timer, VirtualClock

OK, UNAVAILABLE, DEADLINE_EXCEEDED = StatusCode.OK, StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED

# A response says only whether something was left out of it.
FULL, DEGRADED = b"", b"degraded"


class Exchange:
    """Ends once: with the server's answer, its timeout, or the caller's cancellation."""

    __slots__ = (
        "_on_answer",
        "_timer",
        "code",
        "deadline",
        "metadata",
        "method",
        "on_caller_gone",
        "request",
        "response",
        "trailers",
    )

    def __init__(self, method: str, request: int, metadata: Metadata | None = None) -> None:
        self.method, self.request, self.metadata = method, request, metadata
        self.deadline: float | None = None
        self.code: StatusCode | None = None
        self.trailers: Metadata | None = None
        self.response = FULL
        self.on_caller_gone: Callable[[], object] | None = None
        self._on_answer: Callable[[Exchange], object] | None = None
        self._timer: Timer | None = None

    def expect(
        self, on_answer: Callable[["Exchange"], object], timeout: float | None, clock: VirtualClock
    ) -> None:
        self._on_answer = on_answer
        if timeout is not None:
            self.deadline = clock.time + timeout
            self._timer = clock.call_later(timeout, self._expire)

    def answer(self, code: StatusCode, trailers: Metadata | None = None, response: bytes = FULL) -> None:
        if self.code is None:
            self.trailers, self.response, self.on_caller_gone = trailers, response, None
            self._end(code)

    def cancel(self) -> None:
        if self.code is None:
            self._on_answer = None
            self._end(StatusCode.CANCELLED)

    def _expire(self) -> None:
        self._end(DEADLINE_EXCEEDED)

    def _end(self, code: StatusCode) -> None:
        self.code = code
        if self._timer is not None:
            self._timer.cancel()
        on_caller_gone, on_answer = self.on_caller_gone, self._on_answer
        self.on_caller_gone = self._on_answer = None
        if on_caller_gone is not None:
            on_caller_gone()
        if on_answer is not None:
            on_answer(self)


class Network(Protocol):
    clock: VirtualClock

    def deliver(self, exchange: Exchange) -> None: ...


class Pending(Protocol):
    """A call in progress."""

    def cancel(self) -> object: ...


OnEnd = Callable[[StatusCode, Any], object]  # With the response.

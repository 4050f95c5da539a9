"""One try of a call, and how it ended."""

from typing import Any, NamedTuple

from grpc import StatusCode

from ..._mechanisms.breaker import Permit
from ..._mechanisms.limiter import Limiter
from ..wire import Metadata


class Reply(NamedTuple):
    code: StatusCode
    trailers: Metadata | None = None
    # The caller's own side failed, for instance in serialising. That says nothing of the server.
    is_local: bool = False
    # Response headers arrived before the failure, which commits a stream (gRFC A6).
    has_headers: bool = False


SUCCESS = Reply(StatusCode.OK)


class Attempt:
    __slots__ = (
        "committed",
        "concurrency",
        "handle",
        "header",
        "held_reply",
        "limiter",
        "permit",
        "readers",
        "started_at",
        "timeout",
    )

    def __init__(
        self,
        started_at: float,
        timeout: float | None,
        header: str | None,
        permit: Permit | None,
        limiter: Limiter | None,
    ) -> None:
        self.started_at = started_at
        self.timeout = timeout
        self.header = header
        self.permit = permit
        self.limiter = limiter  # The one whose permit it holds.
        self.concurrency = 0 if limiter is None else limiter.in_flight
        self.committed = False
        # These three belong to the event-driven driver.
        self.handle: Any = None
        self.readers = 0
        self.held_reply: Reply | None = None

"""tenacity's retries around pybreaker's breaker."""

from contextlib import nullcontext
from typing import Any

import grpc

from . import peer
from .peer import Call, Link, Peer, stub_method


def _is_unavailable(error: Any) -> bool:
    return isinstance(error, grpc.RpcError) and error.code() is grpc.StatusCode.UNAVAILABLE


def _connect(link: Link) -> Call:
    import pybreaker
    import tenacity

    method = stub_method(link.dial())
    breaker = pybreaker.CircuitBreaker(
        peer.BREAKER_CALLS, peer.OPEN_FOR, exclude=[lambda error: not _is_unavailable(error)]
    )
    # Its decorator holds a lock for the whole call, so threads would take turns, and it cannot await.
    guard = breaker.calling if link.guarded else nullcontext

    def attempt(request: bytes, timeout: float) -> Any:
        with guard():
            return method(request, timeout=timeout)

    async def attempt_async(request: bytes, timeout: float) -> Any:
        with guard():
            return await method(request, timeout=timeout)

    return tenacity.retry(
        retry=tenacity.retry_if_exception(_is_unavailable),
        stop=tenacity.stop_after_attempt(peer.ATTEMPTS) | tenacity.stop_before_delay(peer.DEADLINE),
        wait=tenacity.wait_random_exponential(peer.BACKOFF, peer.MAX_BACKOFF),
        reraise=True,
    )(attempt_async if link.runtime == "aio" else attempt)


TENACITY = Peer(
    "tenacity",
    "tenacity with pybreaker",
    _connect,
    lacks="budget, limit, one deadline for all attempts",
    packages=("tenacity", "pybreaker"),
)

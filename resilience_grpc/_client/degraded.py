import asyncio
from typing import Any

import grpc

from .._core.wire import read_fallback
from .._runtime.waiting import NotReady, without_waiting


def degraded(call: grpc.Call | grpc.Future | grpc.aio.Call) -> str | None:  # type: ignore[type-arg]
    """Which fallback answered a call: "cache", "handler" or "response". None if none did.

    Await an aio call first. A sync future is waited for.
    """
    # A trailer, unlike an attribute, is still there behind other interceptors' wrappers.
    trailers: Any = call.trailing_metadata()  # type: ignore[union-attr]
    if asyncio.iscoroutine(trailers):
        try:
            trailers = without_waiting(trailers)
        except NotReady:
            raise asyncio.InvalidStateError("await the call before asking whether it was degraded") from None
    return read_fallback(trailers)

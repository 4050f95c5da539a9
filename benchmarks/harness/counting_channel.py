import time
from collections.abc import Callable
from typing import Any

import grpc


@grpc.aio.Channel.register
class CountingChannel:
    """Notes when each attempt is sent over an aio channel."""

    def __init__(self, inner: Any, sent_at: list[float]) -> None:
        self._inner, self._sent_at = inner, sent_at

    def unary_unary(self, name: str) -> Callable[..., Any]:
        method = self._inner.unary_unary(name)

        def send(request: bytes, **options: Any) -> Any:
            self._sent_at.append(time.perf_counter())
            return method(request, **options)

        return send

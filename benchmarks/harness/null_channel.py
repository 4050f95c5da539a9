"""Channels that answer at once, with no network and no grpcio behind them."""

from collections.abc import Callable, Generator
from typing import Any

import grpc


class _Succeeded:
    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.OK

    def trailing_metadata(self) -> tuple[()]:
        return ()


class _SyncMethod:
    def __call__(self, request: bytes, *_: Any, **__: Any) -> bytes:
        return request

    def with_call(self, request: bytes, *_: Any, **__: Any) -> tuple[bytes, _Succeeded]:
        return request, _Succeeded()


class _AioCall:
    """Like grpcio's, it suspends once, and runs its callbacks before its caller resumes."""

    def __init__(self, request: bytes, **_: Any) -> None:
        self._response = request
        self._callbacks: list[Callable[[Any], None]] = []

    def __await__(self) -> Generator[None, None, bytes]:
        yield
        while self._callbacks:
            self._callbacks.pop()(self)
        return self._response

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._callbacks.append(callback)

    async def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.OK

    async def trailing_metadata(self) -> tuple[()]:
        return ()


@grpc.Channel.register
class _SyncChannel:
    def unary_unary(self, *_: Any, **__: Any) -> _SyncMethod:
        return _SyncMethod()


@grpc.aio.Channel.register
class _AioChannel:
    def unary_unary(self, *_: Any, **__: Any) -> type[_AioCall]:
        return _AioCall


NULL_CHANNELS: dict[str, Callable[[], Any]] = {"sync": _SyncChannel, "aio": _AioChannel}

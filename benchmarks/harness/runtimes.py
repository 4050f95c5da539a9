"""Sync and aio callers behind one interface, so that each experiment is written once."""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import grpc

from resilience_grpc import Resilience

from ..peers.peer import DEADLINE, Call

REQUEST = b""
MAX_CALLERS = 256
# Channels with equal options would share a connection, and the others would not.
_OWN_CONNECTION = ("grpc.use_local_subchannel_pool", 1)

Errors = tuple[type[Exception], ...]


class Sync:
    """Its `repeat` coroutines block. Nothing else runs on their loop."""

    name = "sync"

    def __init__(self, cleanup: AsyncExitStack) -> None:
        self._cleanup = cleanup
        self._threads = cleanup.enter_context(ThreadPoolExecutor(MAX_CALLERS))

    def channel(self, address: str, options: Any = ()) -> Any:
        return self._cleanup.enter_context(grpc.insecure_channel(address, [_OWN_CONNECTION, *options]))

    def balanced_channel(self, resilience: Resilience, addresses: Any, options: Any = ()) -> Any:
        return self._cleanup.enter_context(resilience.channel(addresses, options=[_OWN_CONNECTION, *options]))

    def start(self, call: Call, request: bytes, timeout: float) -> Awaitable[Any]:
        """One of many calls at once. It blocks a thread of its own."""
        return asyncio.get_running_loop().run_in_executor(
            self._threads, partial(call, request, timeout=timeout)
        )

    async def repeat(self, call: Call, times: int, tolerated: Errors = ()) -> int:
        """Returns the number of calls that failed."""
        return self._repeat(call, times, tolerated)

    async def repeat_together(self, callers: int, call: Call, times: int, tolerated: Errors) -> int:
        return sum(self._threads.map(lambda _: self._repeat(call, times, tolerated), range(callers)))

    @staticmethod
    def _repeat(call: Call, times: int, tolerated: Errors) -> int:
        failures = 0
        for _ in range(times):
            try:
                call(REQUEST, timeout=DEADLINE)
            except tolerated:
                failures += 1
        return failures


class Aio:
    name = "aio"

    def __init__(self, cleanup: AsyncExitStack) -> None:
        self._cleanup = cleanup

    def channel(self, address: str, options: Any = (), interceptors: Any = None) -> Any:
        channel = grpc.aio.insecure_channel(address, [_OWN_CONNECTION, *options], interceptors=interceptors)
        self._cleanup.push_async_callback(channel.close)
        return channel

    def balanced_channel(self, resilience: Resilience, addresses: Any, options: Any = ()) -> Any:
        channel = resilience.aio_channel(addresses, options=[_OWN_CONNECTION, *options])
        self._cleanup.push_async_callback(channel.close)
        return channel

    def start(self, call: Call, request: bytes, timeout: float) -> Awaitable[Any]:
        return call(request, timeout=timeout)

    async def repeat(self, call: Call, times: int, tolerated: Errors = ()) -> int:
        failures = 0
        for _ in range(times):
            try:
                await call(REQUEST, timeout=DEADLINE)
            except tolerated:
                failures += 1
        await asyncio.sleep(0)  # Work that these calls left on the loop is part of their cost.
        return failures

    async def repeat_together(self, callers: int, call: Call, times: int, tolerated: Errors) -> int:
        return sum(await asyncio.gather(*(self.repeat(call, times, tolerated) for _ in range(callers))))


RUNTIMES: dict[str, type[Sync | Aio]] = {"sync": Sync, "aio": Aio}

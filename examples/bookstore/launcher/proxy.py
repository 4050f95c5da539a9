"""A TCP proxy on loopback. It keeps a service's address across restarts, and can reset its connections."""

import asyncio
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..serving.service import LOOPBACK
from .event_loop import loop_on_a_thread

_CHUNK_BYTES = 64 * 1024
_NO_LINGER = struct.pack("ii", 1, 0)  # Closing then sends a reset.


class Proxy:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.upstream: str | None = None  # While there is none, connections are reset as they come.
        self._loop = loop
        self._writers: set[asyncio.StreamWriter] = set()
        self._relays: set[asyncio.Task[None]] = set()
        starting = asyncio.start_server(self._accept, LOOPBACK, 0)
        self._server = asyncio.run_coroutine_threadsafe(starting, loop).result()
        self.address = f"{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"

    def reset_connections(self) -> None:
        self._loop.call_soon_threadsafe(self._reset_all)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    async def _close(self) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = self._loop.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with ExitStack() as stack, suppress(OSError):
            self._hold(to_client, stack)
            if self.upstream is not None:
                from_server, to_server = await asyncio.open_connection(*self.upstream.split(":"))
                self._hold(to_server, stack)
                await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))

    def _hold(self, writer: asyncio.StreamWriter, stack: ExitStack) -> None:
        self._writers.add(writer)
        stack.callback(self._writers.discard, writer)
        stack.callback(_reset, writer)

    def _reset_all(self) -> None:
        for writer in self._writers:
            _reset(writer)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await source.read(_CHUNK_BYTES):
            sink.write(chunk)
            await sink.drain()
    _reset(sink)  # Which ends the copy that runs the other way.


def _reset(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        writer.transport.abort()


@contextmanager
def open_proxies(names: Iterable[str]) -> Iterator[dict[str, Proxy]]:
    with loop_on_a_thread("proxies") as loop, ExitStack() as stack:
        proxies = {name: Proxy(loop) for name in names}
        for proxy in proxies.values():
            stack.callback(proxy.close)
        yield proxies

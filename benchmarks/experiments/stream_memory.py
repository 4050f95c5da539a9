"""Resident memory along one stream of 100,000 messages in each direction, with retries on. Linux only."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from multiprocessing.connection import Connection
from typing import Any

import grpc

from resilience_grpc import Resilience

from ..harness.processes import METHOD, listen, resident_megabytes, server_process
from ..harness.report import header, row

MESSAGES = 100_000
CHECKPOINTS = (10_000, 50_000, MESSAGES)
POLICY = "{version: 1, client: {defaults: {retry: {}, circuit_breaker: {}, concurrency: {limit: 1}}}}"


def reply(number: int) -> bytes:
    """1 kB that tells the client the server's memory at each checkpoint."""
    return f"{resident_megabytes() if number in CHECKPOINTS else 0:.1f}".encode().ljust(1000)


def serve(parent: Connection, runtime: str) -> None:
    resilience = Resilience.from_yaml(POLICY)

    def echo(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        return (reply(number) for number, _ in enumerate(requests, 1))

    async def echo_async(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
        number = 0
        async for _ in requests:
            yield reply(number := number + 1)

    async def serve_async() -> None:
        server = grpc.aio.server(interceptors=[resilience.aio_server_interceptor()])
        listen(server, grpc.stream_stream_rpc_method_handler(echo_async), parent)
        await server.start()
        await asyncio.to_thread(parent.recv)

    if runtime == "aio":
        asyncio.run(serve_async())
    else:
        server = grpc.server(resilience.executor(1), interceptors=[resilience.server_interceptor()])
        listen(server, grpc.stream_stream_rpc_method_handler(echo), parent)
        server.start()
        parent.recv()


def measure(runtime: str, address: str) -> list[str]:
    resilience, cells, received = Resilience.from_yaml(POLICY), [], 0
    requests = (os.urandom(1000) for _ in range(MESSAGES))

    def note(response: bytes) -> None:
        nonlocal received
        received += 1
        if received in CHECKPOINTS:
            cells.append(f"{resident_megabytes():.1f} / {float(response)}")

    def start(channel: Any) -> Any:
        return resilience.intercept_channel(channel).stream_stream(METHOD)(
            requests, timeout=600, wait_for_ready=True
        )

    async def read_async() -> None:
        async with grpc.aio.insecure_channel(address) as channel:
            async for response in start(channel):
                note(response)

    if runtime == "aio":
        asyncio.run(read_async())
    else:
        with grpc.insecure_channel(address) as channel:
            for response in start(channel):
                note(response)
    return cells


def main() -> None:
    header("MB, client / server", *(f"After {count:,}" for count in CHECKPOINTS))
    for runtime in ("sync", "aio"):
        with server_process(serve, runtime) as (address, _):
            row(runtime, *measure(runtime, address))


if __name__ == "__main__":
    main()

"""What bare grpcio leaks for the aio calls that the callers cancelled, or that timed out.

As many calls of each shape are cut short in the same way on a bare channel, in a process that does nothing
else. That prints by how many KiB it grew.
"""

import asyncio
import json
import random
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NamedTuple

import grpc

from ..bookstore.serving.service import CHANNEL_OPTIONS, LOOPBACK, SERVER_OPTIONS
from ..launcher.variant import ROOT
from ..launcher.vitals import read_resident_kib

_SERVICE = "soak.Control"
_TASKS = 20
_STAY = 0.02  # Before a call is cancelled, or times out.
# grpcio holds some cancelled streams until their deadline. That is no leak, so it must have passed.
_TIMEOUT_OF_CANCELLED = 0.25
_WARM_UP_CALLS = 1000
_SECONDS_TO_START, _SECONDS_A_CALL = 60.0, 0.05  # Beyond these it has hung.


class CutShort(NamedTuple):
    shape: str  # As a channel names it, such as "unary_stream".
    is_cancelled: bool  # Or else it timed out.


class Leak(NamedTuple):
    calls: int = 0
    kib: int = 0
    failure: str = ""


def run_control(counts: Counter[CutShort]) -> Leak:
    if not counts:
        return Leak()
    try:
        return Leak(counts.total(), max(0, int(asyncio.run(_serve_the_control(counts)))))
    except subprocess.SubprocessError as error:  # It must not cost a long run its other findings.
        return Leak(counts.total(), failure=f"{error} {getattr(error, 'stderr', '')}")


async def _serve_the_control(counts: Counter[CutShort]) -> str:
    async def hold(request: Any, context: Any) -> None:
        await asyncio.Future()

    async def reply_and_hold(request: Any, context: Any) -> AsyncIterator[bytes]:
        yield b"reply"
        await asyncio.Future()

    handlers = {
        "unary_unary": grpc.unary_unary_rpc_method_handler(hold),
        "stream_unary": grpc.stream_unary_rpc_method_handler(hold),
        "unary_stream": grpc.unary_stream_rpc_method_handler(reply_and_hold),
        "stream_stream": grpc.stream_stream_rpc_method_handler(reply_and_hold),
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)], options=SERVER_OPTIONS
    )
    address = f"{LOOPBACK}:{server.add_insecure_port(f'{LOOPBACK}:0')}"
    command = [sys.executable, "-m", __name__, address, json.dumps(list(counts.items()))]
    timeout = _SECONDS_TO_START + _SECONDS_A_CALL * counts.total()
    await server.start()
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, cwd=ROOT, capture_output=True, text=True, timeout=timeout, check=True
        )
    finally:
        await server.stop(None)
    return done.stdout


async def _make(channel: grpc.aio.Channel, call: CutShort) -> None:
    method = getattr(channel, call.shape)(f"/{_SERVICE}/{call.shape}")
    request = iter([b"request"]) if call.shape.startswith("stream") else b"request"
    running = method(request, timeout=_TIMEOUT_OF_CANCELLED if call.is_cancelled else _STAY)
    if call.shape.endswith("stream"):
        async for _ in running:
            pass
    else:
        await running


async def _resident_kib_after(channel: grpc.aio.Channel, calls: list[CutShort]) -> int:
    queue = iter(calls)

    async def call_in_turn() -> None:
        for call in queue:
            task = asyncio.create_task(_make(channel, call))
            if call.is_cancelled:
                asyncio.get_running_loop().call_later(_STAY, task.cancel)
            with suppress(grpc.RpcError, asyncio.CancelledError):
                await task

    await asyncio.gather(*(call_in_turn() for _ in range(_TASKS)))
    await asyncio.sleep(2 * _TIMEOUT_OF_CANCELLED)
    return read_resident_kib()


async def _growth(address: str, counts: str) -> int:
    calls = [call for kind, count in json.loads(counts) for call in [CutShort(*kind)] * count]
    chance = random.Random(0)
    chance.shuffle(calls)
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        before = await _resident_kib_after(channel, chance.choices(calls, k=_WARM_UP_CALLS))
        return await _resident_kib_after(channel, calls) - before


if __name__ == "__main__":
    print(asyncio.run(_growth(*sys.argv[1:])))

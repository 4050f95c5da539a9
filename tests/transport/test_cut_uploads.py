"""A server never takes part of an upload for the whole, and a caller's iterator outlives an attempt."""

import asyncio
import contextlib
import gc
import weakref

import grpc
import pytest

from tests.support.clients import in_background
from tests.support.rig import QUICK
from tests.support.servers import LOOP, PATIENCE, eventually

RETRY = f"idempotent: true, retry: {{max_attempts: 5, {QUICK}}}"
SILENCE = f"{RETRY}, stream: {{first_message: 300ms}}"


class Store:
    """Answers a whole upload, and keeps any other open. It refuses the first, once `refusal` is set."""

    def __init__(self, rig, refusal=None):
        self.begun, self._refusal = [], refusal
        self._gate = rig.gate()
        self.server = rig.server("sync", {"stream_stream": self._serve})

    def _serve(self, requests, context):
        first = next(requests)
        self.begun.append(context)
        if len(self.begun) == 1 and self._refusal and self._refusal.wait():
            context.abort(grpc.StatusCode.UNAVAILABLE, "")
        received = first + b"".join(requests)
        if received != b"ab":
            self._gate.wait()
        yield received


class Wrapping(grpc.StreamStreamClientInterceptor):
    def intercept_stream_stream(self, continuation, details, requests):
        yield from continuation(details, requests)


def test_an_attempt_that_is_cut_behind_a_generator_is_cancelled_at_its_server(rig):
    store = Store(rig)

    def messages():
        yield b"a"
        eventually(lambda: len(store.begun) >= 2)
        yield b"b"

    client = rig.client("sync", store.server, rig.policy(client=SILENCE), inner=[Wrapping()])
    assert list(client.method("stream_stream")(messages())) == [b"ab"]
    eventually(lambda: not store.begun[0].is_active())


def test_a_retry_that_is_cancelled_behind_a_generator_is_cancelled_at_its_server(rig):
    store, gate = Store(rig, is_waiting := rig.gate()), rig.gate()

    def messages():
        yield b"a"
        is_waiting.set()
        gate.wait()

    client = rig.client("sync", store.server, rig.policy(client=RETRY), inner=[Wrapping()])
    reading = in_background(list, call := client.method("stream_stream")(messages()))
    eventually(lambda: len(store.begun) == 2)
    call.cancel()
    assert reading.exception(PATIENCE).code() is grpc.StatusCode.CANCELLED
    eventually(lambda: not store.begun[1].is_active())


@pytest.mark.parametrize("way", ["iterator", "write"])
def test_silence_does_not_cancel_an_aio_callers_iterator(rig, way):
    store, tasks = Store(rig), set()
    method = rig.client("aio", store.server, rig.policy(client=SILENCE)).method("stream_stream")

    async def messages():
        with contextlib.suppress(asyncio.CancelledError):
            tasks.add(asyncio.current_task())
            yield b"a"
            await asyncio.to_thread(eventually, lambda: len(store.begun) >= 2)
            yield b"b"
            tasks.add(asyncio.current_task())

    async def write(call):
        async for message in messages():
            await call.write(message)
        await call.done_writing()

    async def upload():
        call = method(messages()) if way == "iterator" else method()
        async with asyncio.TaskGroup() as group:
            if way == "write":
                group.create_task(write(call))
            return [reply async for reply in call]

    assert LOOP.run(upload()) == [b"ab"]
    [task] = tasks
    eventually(task.done)


@pytest.mark.parametrize("settings", [RETRY, SILENCE])
def test_an_aio_upload_that_is_cancelled_lets_go_of_its_messages(rig, settings):
    class Message:
        pass

    store, sent = Store(rig), weakref.WeakSet()
    client = rig.client("aio", store.server, rig.policy(client=settings))

    async def messages():
        sent.add(message := Message())
        yield message
        await asyncio.Event().wait()

    async def give_up():
        call = client.method("stream_stream", serializer=lambda _: b"a")(messages())
        await asyncio.to_thread(eventually, lambda: store.begun)
        call.cancel()

    gc.disable()
    try:
        LOOP.run(give_up())
        eventually(lambda: not sent)
    finally:
        gc.enable()

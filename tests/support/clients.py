"""One way to make a call and look at its result, for every runtime, shape and style."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import grpc

from .servers import LOOP, PATIENCE, SHAPES, path

ATTACHMENTS = ("channel", "interceptor")


def in_background(function, *args):
    """On a daemon thread, so that a call that hangs fails its test and not the whole run."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Style(NamedTuple):
    runtime: str
    shape: str
    verb: str

    def __str__(self):
        return "-".join(self)

    @property
    def blocks(self):
        return self.verb in ("call", "with_call")

    @property
    def uploads(self):
        return self.shape.startswith("stream")

    @property
    def downloads(self):
        return self.shape.endswith("stream")


STYLES = [
    *(
        Style("sync", shape, verb)
        for shape in SHAPES
        for verb in (("call", "with_call", "future") if shape.endswith("unary") else ("iterate",))
    ),
    *(Style("aio", shape, "iterate") for shape in SHAPES),
    *(Style("aio", shape, "read_write") for shape in SHAPES[1:]),
]
UNARY_STYLES = [style for style in STYLES if style.shape == "unary_unary"]
UNARY = {"sync": Style("sync", "unary_unary", "with_call"), "aio": Style("aio", "unary_unary", "iterate")}


@dataclass
class Observed:
    responses: list = field(default_factory=list)
    raised: str | None = None
    code: grpc.StatusCode | None = None
    details: str | None = None
    headers: tuple | None = None
    trailers: tuple | None = None
    cancelled: bool | None = None
    error: BaseException | None = field(default=None, compare=False)
    call: object = field(default=None, compare=False, repr=False)

    def caught(self, error):
        kinds = (grpc.aio.AioRpcError, grpc.RpcError, type(error))
        self.raised, self.error = next(kind for kind in kinds if isinstance(error, kind)).__name__, error

    def status(self, code, details, headers, trailers):
        self.code, self.details = code, details
        self.headers, self.trailers = (tuple(map(tuple, each or ())) for each in (headers, trailers))


class Running:
    def __init__(self, call, result, on_loop=False):
        self.call, self._result, self._on_loop = call, result, on_loop

    def cancel(self):
        """Returns what `cancel()` said, and what `cancelled()` says straight afterwards."""

        def cancel():
            return self.call.cancel(), self.call.cancelled()

        return LOOP.call(cancel) if self._on_loop else cancel()

    def observed(self):
        return self._result.result(PATIENCE)


class Client:
    def __init__(
        self,
        runtime,
        address,
        resilience=None,
        attach="channel",
        *,
        outer=(),
        inner=(),
        options=None,
        credentials=None,
        **attaching,
    ):
        self.runtime = runtime
        module = grpc if runtime == "sync" else grpc.aio
        connect = (
            partial(module.secure_channel, address, credentials)
            if credentials
            else partial(module.insecure_channel, address)
        )
        standard = resilience is not None and attach == "interceptor"
        if attach == "replicas":
            open_channel = (
                resilience.channel if runtime == "sync" else partial(LOOP.call, resilience.aio_channel)
            )
            self.channel = open_channel(address, credentials, options, interceptors=inner, **attaching)
            return
        if runtime == "sync":
            ours = [resilience.client_interceptor(**attaching)] if standard else []
            channel = connect(options)
            if ours or inner:
                channel = grpc.intercept_channel(channel, *ours, *inner)
        else:
            ours = resilience.aio_client_interceptors(**attaching) if standard else []
            channel = LOOP.call(connect, options, interceptors=[*outer, *ours, *inner])
        self.raw = channel
        if resilience is not None and not standard:
            channel = resilience.intercept_channel(channel, **attaching)
        self.channel = grpc.intercept_channel(channel, *outer) if outer and runtime == "sync" else channel

    def method(self, shape="unary_unary", name=None, serializer=None):
        return getattr(self.channel, shape)(name or path(shape), serializer)

    def call(self, style=None, *args, **kwargs):
        return self.start(style, *args, **kwargs).observed()

    def start(
        self, style=None, messages=None, name=None, serializer=None, at_once=lambda call: None, **options
    ):
        style = style or UNARY[self.runtime]
        if messages is None:
            messages = [b"a", b"b"] if style.uploads else [b"ab"]
        method = self.method(style.shape, name, serializer)
        request = iter(messages) if style.uploads else messages[0]
        if style.runtime == "aio":
            writes = request if style.uploads and style.verb == "read_write" else None

            def begin():
                at_once(call := method(None if writes else request, **options))
                return call

            call = LOOP.call(begin)
            return Running(call, LOOP.submit(_observe_async(style, call, writes)), on_loop=True)
        if style.blocks:
            return Running(None, in_background(_observe_blocking, style, method, request, options))
        call = (method if style.downloads else method.future)(request, **options)
        at_once(call)
        return Running(call, in_background(_observe, style, call))

    def close(self):
        if self.runtime == "sync":
            self.channel.close()
        else:
            LOOP.run(self.channel.close())


def _with_status(seen, call):
    seen.call = call
    seen.status(call.code(), call.details(), call.initial_metadata(), call.trailing_metadata())
    return seen


def _observe_blocking(style, method, request, options):
    seen = Observed()
    try:
        if style.verb == "call":
            return Observed([method(request, **options)], code=grpc.StatusCode.OK)
        response, call = method.with_call(request, **options)
        seen.responses.append(response)
    except grpc.RpcError as error:
        seen.caught(call := error)
    return _with_status(seen, call)


def _observe(style, call):
    seen = Observed()
    try:
        for response in call if style.downloads else [call.result()]:
            seen.responses.append(response)
    except (grpc.RpcError, grpc.FutureCancelledError) as error:
        seen.caught(error)
    assert call.done() and not call.is_active()
    seen.cancelled = call.cancelled()
    return _with_status(seen, call)


async def _observe_async(style, call, writes):
    seen = Observed()
    try:
        if writes:
            # Whether a write or the read is first to meet a failure is a race in grpcio itself.
            with contextlib.suppress(asyncio.InvalidStateError, grpc.RpcError):
                for message in writes:
                    await call.write(message)
                await call.done_writing()
        if not style.downloads:
            seen.responses.append(await call)
        elif style.verb == "iterate":
            async for response in call:
                seen.responses.append(response)
        else:
            while (response := await call.read()) is not grpc.aio.EOF:
                seen.responses.append(response)
    except (grpc.RpcError, asyncio.CancelledError) as error:
        seen.caught(error)
    seen.status(
        await call.code(), await call.details(), await call.initial_metadata(), await call.trailing_metadata()
    )
    assert call.done()
    seen.call = call
    seen.cancelled = call.cancelled()
    return seen

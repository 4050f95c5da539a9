"""Real loopback servers of every kind, with methods that follow a script."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import grpc

PATIENCE = 20
SHAPES = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
SERVICE = "test.Echo"


def path(shape):
    return f"/{SERVICE}/{shape}"


def without_rank(header):
    """The rank is random."""
    return header and header.partition(",rank=")[0]


def eventually(condition):
    """For state that has no event to wait on."""
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.002)


class Loop:
    """The one event loop of the test run, on a thread of its own."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def run(self, coroutine):
        return self.submit(coroutine).result(PATIENCE)

    def call(self, function, *args, **kwargs):
        async def on_loop():
            return [function(*args, **kwargs)]

        return self.run(on_loop())[0]


LOOP = Loop()


@dataclass
class Act:
    """What a handler does with one attempt, in this order."""

    read: int | None = None  # How many requests to read; None reads all.
    headers: tuple | None = None
    replies: int | None = None  # How many messages to stream; None echoes each request if the code is OK.
    hold: threading.Event | None = None
    trailers: tuple = ()
    code: grpc.StatusCode = grpc.StatusCode.OK
    details: str = ""
    by: str = "abort"  # Or "set_code", or "raise".


def unavailable(**options):
    return Act(code=grpc.StatusCode.UNAVAILABLE, details="down", **options)


@dataclass
class Visit:
    metadata: dict
    time_remaining: float | None
    requests: list = field(default_factory=list)
    holding: threading.Event = field(default_factory=threading.Event)
    cancelled: threading.Event = field(default_factory=threading.Event)


class Script:
    """Plays its acts in turn, and then repeats the last."""

    def __init__(self, *acts):
        self._lock = threading.Lock()
        self.play(*acts)

    def play(self, *acts):
        self._acts = list(acts) or [Act()]
        self.visits = []

    def headers(self):
        return [without_rank(visit.metadata.get("x-resilience")) for visit in self.visits]

    def held(self, count=1):
        eventually(lambda: sum(visit.holding.is_set() for visit in self.visits) >= count)

    def _visit(self, context):
        remaining = context.time_remaining()
        visit = Visit(
            dict(context.invocation_metadata()), remaining if remaining and remaining < 1e9 else None
        )
        with self._lock:
            self.visits.append(visit)
            return visit, self._acts.pop(0) if len(self._acts) > 1 else self._acts[0]

    @staticmethod
    def _replies(act, visit):
        if act.replies is not None:
            return [b"reply"] * act.replies
        return visit.requests if act.code is grpc.StatusCode.OK else []

    @staticmethod
    def _must_abort(act, context):
        if act.trailers:
            context.set_trailing_metadata(act.trailers)
        if act.by == "raise":
            raise RuntimeError(act.details)
        if act.by == "set_code":
            context.set_code(act.code)
            context.set_details(act.details)
        return act.by == "abort" and act.code is not grpc.StatusCode.OK

    def _serve(self, shape, request, context):
        visit, act = self._visit(context)
        requests = request if shape.startswith("stream") else iter([request])
        while len(visit.requests) != act.read and (message := next(requests, None)) is not None:
            visit.requests.append(message)
        if act.headers is not None:
            context.send_initial_metadata(act.headers)
        if shape.endswith("stream"):
            yield from self._replies(act, visit)
        if act.hold:
            visit.holding.set()
            while not act.hold.wait(0.002):
                if not context.is_active():
                    visit.cancelled.set()
                    return
        if self._must_abort(act, context):
            context.abort(act.code, act.details)
        if shape.endswith("unary"):
            yield b"".join(visit.requests)

    async def _serve_async(self, shape, request, context):
        visit, act = self._visit(context)
        if shape.startswith("unary"):
            visit.requests.append(request)
        else:
            while len(visit.requests) != act.read and (message := await context.read()) is not grpc.aio.EOF:
                visit.requests.append(message)
        if act.headers is not None:
            await context.send_initial_metadata(act.headers)
        if shape.endswith("stream"):
            for message in self._replies(act, visit):
                await context.write(message)
        if act.hold:
            visit.holding.set()
            try:
                while not act.hold.is_set():
                    await asyncio.sleep(0.002)
            except asyncio.CancelledError:
                visit.cancelled.set()
                raise
        if self._must_abort(act, context):
            await context.abort(act.code, act.details)
        return b"".join(visit.requests)

    def behaviours(self, runtime):
        if runtime == "aio":
            return {shape: partial(self._serve_async, shape) for shape in SHAPES}

        def unary(shape, request, context):
            return b"".join(self._serve(shape, request, context))

        return {shape: partial(unary if shape.endswith("unary") else self._serve, shape) for shape in SHAPES}


class Server:
    """`behaviours` maps a shape to its handler function. Messages are bytes."""

    def __init__(
        self,
        runtime,
        behaviours,
        resilience=None,
        *,
        workers=32,
        executor=None,
        outer=(),
        inner=(),
        deserializer=None,
        setup=None,
        credentials=None,
        address="127.0.0.1:0",
        **options,
    ):
        self.runtime, self.resilience = runtime, resilience
        if runtime == "sync":
            self._pool = executor or (
                resilience.executor(workers) if resilience else ThreadPoolExecutor(workers)
            )
            ours = [resilience.server_interceptor()] if resilience else []
            self._server = grpc.server(self._pool, interceptors=[*outer, *ours, *inner], **options)
        else:
            self._pool = ThreadPoolExecutor(workers)
            ours = [resilience.aio_server_interceptor()] if resilience else []
            self._server = LOOP.call(
                grpc.aio.server, self._pool, interceptors=[*outer, *ours, *inner], **options
            )
        handlers = {
            shape: getattr(grpc, f"{shape}_rpc_method_handler")(behaviour, deserializer)
            for shape, behaviour in behaviours.items()
        }
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        if setup:
            setup(self._server)
        if credentials:
            port = self._server.add_secure_port(address, credentials)
        else:
            port = self._server.add_insecure_port(address)
        self.address = f"127.0.0.1:{port}"
        if runtime == "sync":
            self._server.start()
        else:
            LOOP.run(self._server.start())

    def stop(self):
        if self.runtime == "sync":
            self._server.stop(None).wait(PATIENCE)
        else:
            LOOP.run(self._server.stop(None))
        self._pool.shutdown(wait=False)

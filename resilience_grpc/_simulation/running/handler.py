"""One inbound call on one replica.

    admission > a thread > a slot, for the method's own work > its calls > the answer

If the caller goes, an aio handler stops, though work that has a slot is finished, as a database would
finish it. A handler on a thread runs on, with whichever calls the core does not end, and
one that is still waiting for a thread is dropped at its turn.
"""

from functools import partial
from typing import TYPE_CHECKING

from grpc import StatusCode

from ..._core.context import current_request
from ..._core.scheduler import Cancellable
from ..._core.server.call import KEPT_CODES, Respond, Run, ServerCall
from ..._core.server.driver import drive_by_callbacks
from ..scenario.model import Call, Rpc
from .cluster import Server
from .exchange import DEGRADED, FULL, OK, UNAVAILABLE, Exchange

if TYPE_CHECKING:
    from .world import World


class Handler:
    def __init__(self, exchange: Exchange, method: Rpc, replica: Server, world: "World") -> None:
        self._exchange, self._method, self._replica, self._world = exchange, method, replica, world
        self._inbound: ServerCall | None = None
        self._pending: tuple[Cancellable, ...] = ()
        self._calls_made = self._calls_ended = 0
        self._code, self._response = OK, FULL
        self._has_thread = self._is_over = False

    def arrive(self) -> None:
        world, exchange = self._world, self._exchange
        exchange.on_caller_gone = self._caller_gone
        if world.has_library:
            plan, now = self._replica.process.serving(exchange.method), world.clock.time
            inbound = self._inbound = ServerCall(plan, exchange.metadata, now)
            # Only the timeout travels, so the server's deadline is later than its caller's.
            inbound.learn_deadline(exchange.timeout, now)
            step = inbound.next(now, has_worker=False)
            drive_by_callbacks(inbound, step, world.clock, world.clock.call_soon, self._admitted)
        else:
            self._queue()

    def _admitted(self, step: Respond | Run) -> None:
        if self._is_over:
            return
        self._respond(step) if isinstance(step, Respond) else self._queue()

    def _respond(self, reply: Respond) -> None:
        assert self._inbound is not None
        self._leave()
        self._exchange.answer(reply.code, self._inbound.trailers(reply.trailers, failed=True))

    def _queue(self) -> None:
        if self._replica.threads is None:
            self._start()
        else:
            self._replica.threads.request(self, self._start)

    def _start(self) -> bool:
        inbound, exchange, now = self._inbound, self._exchange, self._world.clock.time
        if exchange.is_caller_gone:
            self._leave()
            if inbound is not None:
                inbound.leave(now)
            return False
        if inbound is not None and isinstance(step := inbound.next(now), Respond):
            self._respond(step)
            return False
        self._has_thread = self._replica.threads is not None
        if self._replica.fails():
            self._code = UNAVAILABLE
            self._world.clock.call_soon(self._proceed)
        else:
            self._replica.slots.request(self, self._work)
        return True

    def _work(self) -> bool:
        self._world.clock.call_later(self._replica.work_for(self._method), self._worked)
        return True

    def _worked(self) -> None:
        self._replica.slots.give_back()
        self._proceed()

    def _proceed(self) -> None:
        method, made = self._method, self._calls_made
        if self._is_over:
            return
        if self._code is not OK or made == len(method.calls):
            self._answer()
            return
        calls = method.calls if method.parallel else method.calls[made : made + 1]
        self._calls_made += len(calls)
        process, request = self._replica.process, self._exchange.request
        token = current_request.set(self._inbound.request if self._inbound else None)
        self._pending = tuple(
            self._world.call(process, call.method, request, None, partial(self._call_ended, call))
            for call in calls
        )
        current_request.reset(token)

    def _call_ended(self, call: Call, code: StatusCode, response: bytes) -> None:
        if code is not OK and call.required:
            if self._code is OK:
                self._code = code if code in KEPT_CODES else StatusCode.UNKNOWN
        elif code is not OK or response == DEGRADED:
            self._response = DEGRADED
        self._calls_ended += 1
        if self._calls_ended == self._calls_made:
            self._world.clock.call_soon(self._proceed)

    def _answer(self) -> None:
        inbound, trailers, now = self._inbound, None, self._world.clock.time
        self._leave()
        if inbound is not None:
            inbound.close(self._code, now)
            trailers = inbound.trailers(None, self._code is not OK)
        self._exchange.answer(self._code, trailers, self._response)
        if self._replica.threads is not None:
            self._replica.threads.give_back()

    def _caller_gone(self) -> None:
        is_aio, inbound, pending = self._replica.threads is None, self._inbound, self._pending
        if inbound is not None and (is_aio or self._has_thread):
            inbound.leave(self._world.clock.time)
        if is_aio:
            if inbound is not None:
                inbound.close(StatusCode.CANCELLED, self._world.clock.time)
            self._leave()
            self._replica.slots.withdraw(self)
            for call in pending:
                call.cancel()

    def _leave(self) -> None:
        self._is_over, self._pending = True, ()
        self._world.handlers -= 1

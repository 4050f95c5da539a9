import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from grpc import StatusCode

from .._core.context import current_request
from .._core.server.call import RUN, Respond, ServerCall
from .._runtime import clock
from .._runtime.loop_scheduler import ON_THIS_LOOP
from .._runtime.waiting import drive_in_task
from .asgi_exchange import Exchange, Receive, Send
from .calls import Middleware, answer_to, arrive

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]

# As nginx logs it. Nobody will read it, but middleware further out takes a missing response for a crash.
_CLIENT_HAS_LEFT = 499, {"content-length": "0"}, b""
_BEAT = 0.02


class _Pulse:
    """One timer for all the requests on an event loop, so that a quick request needs no timer and no task.

    It tells how long the loop has kept a request waiting, and has those that last watch their clients.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self.loop = loop
        self.unwatched: set[Exchange] = set()
        self._due: float | None = None
        self._late_since: float | None = None

    def note_arrival(self, now: float) -> float:
        """The least that this request has waited.

        A loop reads many requests in one turn, and starts them one by one in the next. While the timer is
        overdue, that turn has not ended. Counting from its first request leaves out any time for which the
        loop was stopped.
        """
        if self._due is None:
            self._due = now + _BEAT
            asyncio.get_running_loop().call_later(_BEAT, self._beat, context=Context())
        elif now > self._due:
            if self._late_since is None:
                self._late_since = now
            return now - self._late_since
        return 0.0

    def _beat(self) -> None:
        self._due = self._late_since = None
        while self.unwatched:
            self.unwatched.pop().watch()


class AsgiMiddleware(Middleware):
    _pulse = _Pulse(None)

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)  # type: ignore[no-any-return]
        pulse, loop, now = self._pulse, asyncio.get_running_loop(), clock.now()
        if pulse.loop is not loop:
            pulse = vars(self)["_pulse"] = _Pulse(loop)
        if (call := self._arrive(scope, pulse.note_arrival(now), now)) is None:
            return await self.app(scope, receive, send)  # type: ignore[no-any-return]
        exchange = Exchange(call, scope, receive, send)
        pulse.unwatched.add(exchange)
        token = current_request.set(call.request)
        try:
            step = call.next(now, ON_THIS_LOOP)
            if step is RUN or not isinstance(step := await drive_in_task(call, step), Respond):
                await self.app(scope, exchange.receive, exchange.send)
            else:
                answer = _CLIENT_HAS_LEFT if call.has_caller_left else answer_to(call, step, scope["method"])
                await _send_whole(send, *answer)
        except BaseException as error:
            if not _is_our_doing(call, error):
                if isinstance(error, asyncio.CancelledError):
                    call.leave(clock.now())
                raise
            if not exchange.has_begun:
                await _send_whole(send, *_CLIENT_HAS_LEFT)
        finally:
            pulse.unwatched.discard(exchange)
            exchange.close()
            call.close(StatusCode.UNKNOWN, clock.now())
            current_request.reset(token)
        return None

    def _arrive(self, scope: Any, waited: float, now: float) -> ServerCall | None:
        # FastAPI puts its own `root_path` into the scope, but only once the request has reached it.
        prefix = scope.get("root_path") or str(getattr(self.app, "root_path", ""))
        plan, wanted = self._router.find(scope["method"], prefix, scope["path"], True)
        headers = {name: value for name, value in _headers_in(scope) if name in wanted} if wanted else None
        if (call := arrive(plan, scope["method"], headers, waited, now)) is not None:
            call.read_headers = partial(_headers_in, scope)
        return call


def _headers_in(scope: Any) -> list[tuple[str, str]]:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in scope["headers"]]


async def _send_whole(send: Send, status: int, headers: dict[str, str], body: bytes) -> None:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    with suppress(OSError):  # Which ASGI lets a server raise for a closed connection.
        await send({"type": "http.response.start", "status": int(status), "headers": pairs})
        await send({"type": "http.response.body", "body": body})


def _is_our_doing(call: ServerCall, error: BaseException) -> bool:
    """We ended a read because the client had gone. Frameworks turn that into errors of many kinds."""
    task = asyncio.current_task()
    is_plain = isinstance(error, Exception | asyncio.CancelledError)
    return call.request.was_cut_short and is_plain and task is not None and not task.cancelling()

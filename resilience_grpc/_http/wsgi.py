import socket
import struct
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from io import BytesIO
from itertools import chain
from typing import Any, Self

from grpc import StatusCode

from .._core.context import Steps
from .._core.server.call import Respond, ServerCall
from .._mechanisms.overload.backlog_gate import BacklogGate
from .._runtime import clock
from .._runtime.waiting import drive_on_thread
from .calls import Middleware, Progress, answer_to, arrive

WsgiApp = Callable[[dict[str, Any], Any], Iterable[bytes]]

# Calls whose body was dropped unclosed. A finaliser may take no lock, so the next request ends them.
_dropped: deque[ServerCall] = deque()
# The start of Linux's `struct tcp_info`, as far as `tcpi_last_data_recv`.
_TCP_INFO = struct.Struct("52xI")


class WsgiMiddleware(Middleware):
    _backlog = cached_property(lambda _: BacklogGate())

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        now, method = clock.now(), environ["REQUEST_METHOD"]
        while _dropped:
            with suppress(IndexError):  # Another thread took it.
                _dropped.popleft().close(StatusCode.CANCELLED, now)
        if (call := self._arrive(environ, method, now)) is None:
            return self.app(environ, start_response)  # type: ignore[no-any-return]
        try:
            call.admission.screen_backlog(self._backlog, call.arrived_at, now)
            if not isinstance(step := drive_on_thread(call, now), Respond):
                return _Body(Progress(call, method)).run(self.app, environ, start_response)
        except BaseException:
            call.close(StatusCode.UNKNOWN, clock.now())
            raise
        status, headers, body = answer_to(call, step, method)
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [body]

    def _arrive(self, environ: dict[str, Any], method: str, now: float) -> ServerCall | None:
        prefix, path = (_text(environ.get(key, "")) for key in ("SCRIPT_NAME", "PATH_INFO"))
        plan, wanted = self._router.find(method, prefix, path, False)
        keys = {name: f"HTTP_{name.upper().replace('-', '_')}" for name in wanted}
        headers = {name: environ[key] for name, key in keys.items() if key in environ}
        if (call := arrive(plan, method, headers, _time_since_received(environ), now)) is not None:
            call.read_headers = partial(_headers_in, environ)
        return call


def _time_since_received(environ: dict[str, Any]) -> float:
    """The kernel notes when data last came, even before `accept`. Zero if there is no TCP socket to ask."""
    connection = environ.get("gunicorn.socket")
    if sys.platform != "linux" or connection is None:
        return 0.0
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return float(_TCP_INFO.unpack(info)[0] / 1000)
    except (OSError, struct.error):
        return 0.0


def _text(path: str) -> str:
    """WSGI passes a path's bytes as Latin-1."""
    return path if path.isascii() else path.encode("latin-1", "replace").decode(errors="replace")


def _headers_in(environ: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key[5:].lower().replace("_", "-"), environ[key]) for key in environ if key.startswith("HTTP_")]


def _start(progress: Progress, start_response: Any, status: str, headers: Any, *args: Any, **kw: Any) -> Any:
    write = start_response(status, headers, *args, **kw)
    fields = {name.lower(): value for name, value in headers}
    progress.note_head(int(status[:3]), fields.get("content-length", "").strip())
    if fields.get("content-type", "").startswith("text/event-stream"):  # Its first event may be hours away.
        progress.note_part()
    return partial(_write, progress, write)


def _write(progress: Progress, write: Any, part: bytes) -> None:
    progress.note_part(part)
    write(part)


def _is_ready(body: Any, environ: dict[str, Any]) -> bool:
    """A server looks at such a body itself, to count its length or to send a file without copying it."""
    if type(body) is not environ.get("wsgi.file_wrapper"):
        return type(body) in (list, tuple)
    try:
        return not hasattr(body, "filelike") or type(body.filelike) is BytesIO or body.filelike.fileno() >= 0
    except (AttributeError, OSError):  # It only looks like a file, and reading it is work.
        return False


class _Body:
    """Runs the application, and then each step of its body, as part of the request."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._call = progress, progress.call
        self._step = Steps(progress.call.request).run

    def run(self, app: WsgiApp, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        progress = self._progress
        body: Iterable[bytes] = self._step(app, environ, partial(_start, progress, start_response))
        if _is_ready(body, environ):
            self._call.close(progress.code, clock.now())
            return body
        if progress.has_begun and not progress.has_length:  # An application that is a generator has not.
            progress.note_part()
        self._body, self._chunks = body, chain(body)  # It calls `iter` only at the first step.
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if self._call.is_stream:  # The time that the client took to read is not this part's.
            self._progress.note_part()
        try:
            chunk: bytes = self._step(next, self._chunks)
        except BaseException as error:
            code = self._progress.code if isinstance(error, StopIteration) else StatusCode.UNKNOWN
            self._call.close(code, clock.now())
            raise
        if chunk != b"":
            self._progress.note_part(chunk)
        return chunk

    def close(self) -> None:
        if self._progress.unsent > 0 and self._progress.method != "HEAD":  # The client has gone.
            self._call.leave(clock.now())
        self._call.close(self._progress.code, clock.now())
        if hasattr(self._body, "close"):
            self._step(self._body.close)

    def __del__(self) -> None:
        if not self._call.request.is_over:  # Middleware further out often forgets `close`.
            _dropped.append(self._call)

"""Plays the server's part for an ASGI or a WSGI application."""

import asyncio
from typing import NamedTuple

from resilience_grpc._mechanisms.overload.backlog_gate import BacklogGate
from resilience_grpc._mechanisms.overload.ranked_queue import level_of
from resilience_grpc._policy.values import PRIORITIES
from resilience_grpc._runtime import clock
from resilience_grpc._telemetry.snapshot import take_snapshot

from .clients import in_background
from .servers import LOOP, PATIENCE

__all__ = ["AsgiVisit", "BacklogGate", "Site", "level", "stuck_after", "wsgi_environ"]


def level(priority, rank):
    return level_of(PRIORITIES[priority], rank)


def stuck_after(resilience, seconds):
    return sum(method.stuck for method in take_snapshot(resilience._registry, clock.now() + seconds).methods)


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes


class AsgiVisit:
    """One request. `body` holds its parts, and `reads` counts those that have been asked for."""

    def __init__(self, app, path="/", method="GET", headers=(), body=(b"",), **scope):
        self.sent, self.reads, self._inbox = [], 0, asyncio.Queue()
        for number, part in enumerate(body, start=1):
            self._inbox.put_nowait({"type": "http.request", "body": part, "more_body": number < len(body)})
        pairs = [(name.encode(), value.encode("latin-1")) for name, value in dict(headers).items()]
        self._scope = {"type": "http", "method": method, "path": path, "headers": pairs, "query_string": b""}
        self._scope |= scope
        self._app = app

    def start(self):
        self.running = LOOP.submit(self.run())
        return self

    def disconnect(self):
        LOOP.call(self._inbox.put_nowait, {"type": "http.disconnect"})

    async def run(self):
        await self._app(self._scope, self._receive, self._send)
        if not self.sent:
            return None
        start, *parts = self.sent
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        return Response(start["status"], headers, b"".join(part["body"] for part in parts))

    async def _receive(self):
        self.reads += 1
        return await self._inbox.get()

    async def _send(self, message):
        self.sent.append(message)


def wsgi_environ(path="/", method="GET", headers=(), **environ):
    fields = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in dict(headers).items()}
    return {"REQUEST_METHOD": method, "PATH_INFO": path.encode().decode("latin-1"), **fields, **environ}


class Site:
    """An application of either kind, which answers with the status that `handler()` returns, or 200."""

    def __init__(self, kind, resilience, handler=lambda: None):
        async def asgi(scope, receive, send):
            status = await asyncio.to_thread(handler) or 200
            await send(
                {"type": "http.response.start", "status": status, "headers": [(b"content-length", b"2")]}
            )
            await send({"type": "http.response.body", "body": b"ok"})

        def wsgi(environ, start_response):
            start_response(f"{handler() or 200} Status", [("content-length", "2")])
            return [b"ok"]

        self._kind, self._app = kind, asgi if kind == "asgi" else wsgi
        if resilience is not None:
            self._app = getattr(resilience, kind)(self._app)

    def mount(self, prefix, resilience):
        """Under an application that is wrapped too, and that hands requests on as frameworks do."""
        mounted = self._app

        async def asgi(scope, receive, send):
            scope["root_path"] = prefix
            await mounted(scope, receive, send)

        def wsgi(environ, start_response):
            environ.update(SCRIPT_NAME=prefix, PATH_INFO=environ["PATH_INFO"].removeprefix(prefix))
            return mounted(environ, start_response)

        self._app = getattr(resilience, self._kind)(asgi if self._kind == "asgi" else wsgi)
        return self

    def start(self, *args, **kwargs):
        if self._kind == "asgi":
            return AsgiVisit(self._app, *args, **kwargs).start().running
        return in_background(self.visit, wsgi_environ(*args, **kwargs))

    def get(self, *args, **kwargs):
        return self.start(*args, **kwargs).result(PATIENCE)

    def visit(self, environ):
        started = []
        body = b"".join(self._app(environ, lambda *head: started.extend(head)))
        return Response(int(started[0][:3]), dict(started[1]), body)

"""Serves the pages of some processes on one port, with their guards. Nothing here can change a process."""

import asyncio
import contextlib
import ipaddress
import re
import socket
import time
from collections.abc import AsyncIterator, Collection, Iterator
from importlib.resources import files
from typing import Self

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .board import Board
from .fleet import Fleet

MAX_FILTER = 200
_MAX_CONNECTIONS = 200
_SHUTDOWN_SECONDS = 2
_UPDATE_PAUSE = 0.25
# Merging a large fleet must leave time to receive its snapshots.
_SHARE_OF_A_CORE = 0.25
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")
# Not the system's table, which may call a script plain text.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "svg": "image/svg+xml", "js": "text/javascript"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Dashboard:
    """Listens from the start, so `url` may be opened before `run` is called. It runs the fleet."""

    def __init__(self, fleet: Fleet, host: str, port: int, host_names: Collection[str] = ()) -> None:
        is_ipv6 = ":" in host
        with contextlib.ExitStack() as stack:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self._socket = stack.enter_context(socket.create_server((host, port), family=family))
            stack.enter_context(fleet)
            config = uvicorn.Config(
                _create_app(fleet, [host, *host_names]),
                ws="none",
                log_level="warning",
                server_header=False,
                limit_concurrency=_MAX_CONNECTIONS,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
            self._server = uvicorn.Server(config)
            self._cleanup = stack.pop_all()
        self.url = f"http://{f'[{host}]' if is_ipv6 else host}:{self._socket.getsockname()[1]}/"

    def run(self) -> None:
        """Until `stop` or a signal."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()


def _create_app(fleet: Fleet, host_names: Collection[str]) -> Starlette:
    board = Board()

    async def keep_updating() -> None:
        # With no page open too, so that one opened later shows what led up to now.
        while True:
            now, cpu_before = time.monotonic(), time.thread_time()
            board.update(fleet.sightings(), now)
            await asyncio.sleep(max(_UPDATE_PAUSE, (time.thread_time() - cpu_before) / _SHARE_OF_A_CORE))

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        updating = app.state.updating = asyncio.create_task(keep_updating())
        yield
        updating.cancel()

    async def state(request: Request) -> Response:
        if (updating := request.app.state.updating).done():
            updating.result()  # Its error, because old figures must never pass for live ones.
        search = request.query_params.get("filter", "")
        if len(search) > MAX_FILTER:
            return PlainTextResponse(f"The filter is longer than {MAX_FILTER} characters.", 400)
        return JSONResponse(board.view(search, request.query_params.get("card", "")))

    return Starlette(
        routes=[Route("/state", state), *_static_routes()],
        middleware=[Middleware(_Guard, host_names=host_names)],
        lifespan=lifespan,
    )


def _static_routes() -> Iterator[Route]:
    for file in (files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            response = Response(file.read_bytes(), media_type=media_type)
            yield Route("/" + file.name.removesuffix("index.html"), response, methods=["GET"])


class _Guard:
    """Adds the security headers, and refuses a name that another site may have pointed at this machine."""

    def __init__(self, app: ASGIApp, host_names: Collection[str]) -> None:
        self._app = app
        self._host_names = {"localhost", *(name.lower() for name in host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] == "http" and not self._is_ours(Headers(scope=scope).get("host", "")):
            app = PlainTextResponse("Unknown host name. Use an IP address, or pass --allow-host.", 421)
        await app(scope, receive, send_with_headers)

    def _is_ours(self, host: str) -> bool:
        # Any port will do, since a tunnel changes it, and any IP address, since only a name can be rebound.
        if (match := _HOST.fullmatch(host.lower())) is None:
            return False
        try:
            ipaddress.ip_address(name := match[1] or match[2])
        except ValueError:
            return name in self._host_names
        return True

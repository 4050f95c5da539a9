"""Serves the dashboard of some processes on one port."""

import socket
from collections.abc import Collection
from contextlib import ExitStack
from typing import Self

import uvicorn

from .app import create_app
from .fleet import Fleet

_MAX_CONNECTIONS = 200
_SHUTDOWN_SECONDS = 2


class Dashboard:
    """Listens from the start, so `url` may be opened before `run` is called. It runs the fleet."""

    def __init__(self, fleet: Fleet, host: str, port: int, host_names: Collection[str] = ()) -> None:
        is_ipv6 = ":" in host
        with ExitStack() as stack:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self._socket = stack.enter_context(socket.create_server((host, port), family=family))
            stack.enter_context(fleet)
            config = uvicorn.Config(
                create_app(fleet.sightings, [host, *host_names]),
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

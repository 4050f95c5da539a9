"""CPU that the ASGI middleware adds to an empty FastAPI request under uvicorn."""

import argparse
import asyncio
import http.client
import itertools
import multiprocessing
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from statistics import median
from typing import Any

from resilience_grpc import Resilience

from ..harness.paired import differences, estimate, interleave, ratios
from ..harness.report import header, row
from ..harness.targets import Target, print_targets

_ROUTES = """
version: 1
server:
  routes:
    "POST /checkout": {timeout: 2s, priority: critical}
    "GET /books/*": {timeout: 500ms}
"""
_POLICY = _ROUTES + "  load_shedding: {limit: adaptive}"
_BARE, _CONTROL = "Bare", "Bare again, as a control"
_DEADLINES, _OURS, _NEW_PATHS = "Deadlines alone", "With shedding", "With shedding, and a new path each time"
_REQUESTS_A_ROUND = 100
_TARGET = 0.10


def _serve(listener: socket.socket) -> None:
    """One process serves every variant, chosen between rounds, so that all share its luck with memory."""
    import fastapi
    import uvicorn

    bare = fastapi.FastAPI()

    @bare.get("/books/{book_id}")
    async def empty() -> None:
        pass

    policies = {_DEADLINES: _ROUTES, _OURS: _POLICY, _NEW_PATHS: _POLICY}
    apps = {_BARE: bare, _CONTROL: bare} | {
        name: Resilience.from_yaml(text).asgi(bare) for name, text in policies.items()
    }
    chosen: Any = bare

    def choose(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        nonlocal chosen
        if scope["method"] == "GET":
            return chosen(scope, receive, send)
        chosen = apps[dict(scope["headers"])[b"variant"].decode()]
        return fastapi.responses.JSONResponse(time.process_time())(scope, receive, send)

    options = {"interface": "asgi3", "lifespan": "off", "access_log": False, "log_level": "warning"}
    uvicorn.Server(uvicorn.Config(choose, **options)).run([listener])


def _sampler(connection: http.client.HTTPConnection, variant: str) -> Callable[[], Awaitable[float]]:
    books = itertools.count() if variant == _NEW_PATHS else itertools.repeat("emma")

    def ask(method: str, **headers: str) -> bytes:
        connection.request(method, f"/books/{next(books)}", headers=headers)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{variant} answered {response.status}")
        return response.read()

    async def cpu_microseconds() -> float:
        before = float(ask("POST", variant=variant))
        for _ in range(_REQUESTS_A_ROUND):
            ask("GET")
        return (float(ask("POST", variant=variant)) - before) / _REQUESTS_A_ROUND * 1e6

    return cpu_microseconds


def main(seconds: float = 30.0) -> None:
    with ExitStack() as stack:
        # Accepted sockets inherit the option, which asyncio sets only on a listener of its own.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,), daemon=True)
        server.start()
        stack.callback(server.join)
        stack.callback(server.terminate)
        connection = stack.enter_context(closing(http.client.HTTPConnection(*listener.getsockname(), 60)))
        samplers = {
            variant: _sampler(connection, variant)
            for variant in (_BARE, _CONTROL, _DEADLINES, _OURS, _NEW_PATHS)
        }
        cpu = asyncio.run(interleave(samplers, seconds, min_rounds=6))

    speedups = [name for name in ("httptools", "uvloop") if find_spec(name)]
    print(f"\nOne connection, one request at a time. uvicorn has {speedups or 'no speed-ups'}.")
    baseline = cpu.pop(_BARE)
    header(f"Server, {len(baseline)} rounds", "CPU, us", "CPU added, us", "Share of bare")
    row(_BARE, f"{median(baseline):.0f}", "", "")
    shares = {}
    for variant, samples in cpu.items():
        added = differences(samples, baseline)
        shares[variant] = estimate(ratios(added, baseline))
        row(variant, f"{median(samples):.0f}", f"{estimate(added):+.1f}", f"{shares[variant]:+.1%}")
    print_targets([Target(name, shares[name], "+.1%", _TARGET) for name in (_DEADLINES, _OURS, _NEW_PATHS)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30.0, help="of rounds (default: %(default)s)")
    main(parser.parse_args().seconds)

"""The library on a FastAPI application under uvicorn."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from opentelemetry import propagate
from opentelemetry.trace import SpanKind, TracerProvider

from resilience_grpc import Resilience

from ..services.front_door import front_door
from .aio import connect
from .service import GRACE_SECONDS, LOOPBACK, Running


@asynccontextmanager
async def serve(
    storefront: Sequence[str], resilience: Resilience, tracing: TracerProvider
) -> AsyncIterator[Running]:
    """Serves on a free loopback port."""
    async with connect(storefront, resilience, tracing) as channel:
        app = _traced(resilience.asgi(front_door(channel)), tracing)
        server = uvicorn.Server(
            uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=GRACE_SECONDS)
        )
        with socket.create_server((LOOPBACK, 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield Running(
                f"{LOOPBACK}:{listener.getsockname()[1]}",
                lambda: server.serve([listener]),
                lambda: setattr(server, "should_exit", True),
            )


def _traced(app: Any, tracing: TracerProvider) -> Any:
    tracer = tracing.get_tracer(__name__)

    async def traced(scope: Any, receive: Any, send: Any) -> None:
        parent = propagate.extract(
            {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        )
        with tracer.start_as_current_span(scope.get("method", "HTTP"), parent, SpanKind.SERVER):
            await app(scope, receive, send)

    return traced

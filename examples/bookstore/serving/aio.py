"""The library on a grpc.aio channel and a grpc.aio server."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.instrumentation import grpc as otel
from opentelemetry.trace import TracerProvider

from resilience_grpc import Resilience

from .service import CHANNEL_OPTIONS, DRAIN_SECONDS, GRACE_SECONDS, LOOPBACK, SERVER_OPTIONS, Running, Service
from .tracing import is_bookstore_call


def connect(addresses: Sequence[str], resilience: Resilience, tracing: TracerProvider) -> grpc.aio.Channel:
    # Tracing goes inside the policies, so that each attempt has its own span.
    interceptors = otel.aio_client_interceptors(tracing)
    if len(addresses) > 1:
        return resilience.aio_channel(addresses, options=CHANNEL_OPTIONS, interceptors=interceptors)
    channel = grpc.aio.insecure_channel(addresses[0], CHANNEL_OPTIONS, interceptors=interceptors)
    return resilience.intercept_channel(channel)


@asynccontextmanager
async def serve(
    service: Service,
    addresses: Mapping[str, Sequence[str]],
    database: str,
    resilience: Resilience,
    tracing: TracerProvider,
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
) -> AsyncIterator[Running]:
    """Serves on a free loopback port."""
    async with AsyncExitStack() as stack:
        channels = {
            name: await stack.enter_async_context(connect(addresses[name], resilience, tracing))
            for name in service.calls
        }
        server = grpc.aio.server(
            interceptors=[
                otel.aio_server_interceptor(tracing, is_bookstore_call),
                resilience.aio_server_interceptor(),
                *interceptors,
            ],
            options=SERVER_OPTIONS,
        )
        servicer = service.build(channels, resilience=resilience, database=database)
        service.add_to_server(servicer, server)
        if service.background is not None:
            stack.callback(asyncio.create_task(service.background(servicer)).cancel)

        health_servicer = health.aio.HealthServicer()
        await health_servicer.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        reflection.enable_server_reflection(service.reflected_names, server)

        port = server.add_insecure_port(f"{LOOPBACK}:0")
        await server.start()
        loop = asyncio.get_running_loop()
        try:
            yield Running(
                f"{LOOPBACK}:{port}",
                lambda: resilience.wait_for_termination(
                    server, health_servicer, DRAIN_SECONDS, GRACE_SECONDS
                ),
                lambda: asyncio.run_coroutine_threadsafe(server.stop(GRACE_SECONDS), loop),
            )
        finally:
            await server.stop(GRACE_SECONDS)

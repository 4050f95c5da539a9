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

from .service import CHANNEL_OPTIONS, GRACE_SECONDS, LOOPBACK, SERVER_OPTIONS, Service
from .tracing import is_bookstore_call


def connect(address: str, resilience: Resilience, tracing: TracerProvider) -> grpc.aio.Channel:
    # Tracing goes inside the policies, so that each attempt has its own span.
    interceptors = otel.aio_client_interceptors(tracing)
    channel = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS, interceptors=interceptors)
    return resilience.intercept_channel(channel)


@asynccontextmanager
async def serve(
    service: Service,
    addresses: Mapping[str, str],
    database: str,
    resilience: Resilience,
    tracing: TracerProvider,
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
) -> AsyncIterator[str]:
    """Serves on a free loopback port, and yields the address."""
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
        try:
            yield f"{LOOPBACK}:{port}"
        finally:
            await server.stop(GRACE_SECONDS)

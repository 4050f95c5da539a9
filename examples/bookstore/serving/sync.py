"""The library on a sync channel and a sync server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.instrumentation import grpc as otel
from opentelemetry.instrumentation.grpc import grpcext
from opentelemetry.trace import TracerProvider

from resilience_grpc import Resilience

from .service import CHANNEL_OPTIONS, GRACE_SECONDS, LOOPBACK, SERVER_OPTIONS, Service
from .tracing import is_bookstore_call

_THREADS = 16
_MAX_CALLS = 1000  # Bounds the queue in front of the threads.


def connect(address: str, resilience: Resilience, tracing: TracerProvider) -> grpc.Channel:
    channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
    # Tracing goes inside the policies, so that each attempt has its own span.
    channel = grpcext.intercept_channel(channel, otel.client_interceptor(tracing))
    return resilience.intercept_channel(channel)


@contextmanager
def serve(
    service: Service,
    addresses: Mapping[str, str],
    database: str,
    resilience: Resilience,
    tracing: TracerProvider,
    interceptors: Sequence[grpc.ServerInterceptor] = (),
) -> Iterator[str]:
    """Serves on a free loopback port, and yields the address."""
    with ExitStack() as stack:
        channels = {
            name: stack.enter_context(connect(addresses[name], resilience, tracing)) for name in service.calls
        }
        server = grpc.server(
            resilience.executor(max_workers=_THREADS),
            interceptors=[
                otel.server_interceptor(tracing, is_bookstore_call),
                resilience.server_interceptor(),
                *interceptors,
            ],
            options=SERVER_OPTIONS,
            maximum_concurrent_rpcs=_MAX_CALLS,
        )
        servicer = service.build(channels, resilience=resilience, database=database)
        service.add_to_server(servicer, server)

        health_servicer = health.HealthServicer()
        health_servicer.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        reflection.enable_server_reflection(service.reflected_names, server)

        port = server.add_insecure_port(f"{LOOPBACK}:0")
        server.start()
        try:
            yield f"{LOOPBACK}:{port}"
        finally:
            server.stop(GRACE_SECONDS).wait()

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

from .service import CHANNEL_OPTIONS, DRAIN_SECONDS, GRACE_SECONDS, LOOPBACK, SERVER_OPTIONS, Running, Service
from .tracing import is_bookstore_call

_THREADS = 16
_MAX_CALLS = 1000  # Bounds the queue in front of the threads.


def connect(addresses: Sequence[str], resilience: Resilience, tracing: TracerProvider) -> grpc.Channel:
    if len(addresses) > 1:
        # OpenTelemetry's sync interceptor is not of grpcio's kind, so here a span covers a call's attempts.
        channel = resilience.channel(addresses, options=CHANNEL_OPTIONS)
        return grpcext.intercept_channel(channel, otel.client_interceptor(tracing))
    channel = grpc.insecure_channel(addresses[0], CHANNEL_OPTIONS)
    # Tracing goes inside the policies, so that each attempt has its own span.
    channel = grpcext.intercept_channel(channel, otel.client_interceptor(tracing))
    return resilience.intercept_channel(channel)


@contextmanager
def serve(
    service: Service,
    addresses: Mapping[str, Sequence[str]],
    database: str,
    resilience: Resilience,
    tracing: TracerProvider,
    interceptors: Sequence[grpc.ServerInterceptor] = (),
) -> Iterator[Running]:
    """Serves on a free loopback port."""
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
            yield Running(
                f"{LOOPBACK}:{port}",
                lambda: resilience.wait_for_termination(
                    server, health_servicer, DRAIN_SECONDS, GRACE_SECONDS
                ),
                lambda: server.stop(GRACE_SECONDS),
            )
        finally:
            server.stop(GRACE_SECONDS).wait()

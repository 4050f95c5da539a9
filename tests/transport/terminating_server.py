"""A server in a process of its own, to send signals to. Its arguments are a runtime and a drain time."""

import asyncio
import signal
import sys
import threading
import time

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from resilience_grpc import Resilience

resilience, runtime, drain = Resilience.from_yaml("version: 1"), sys.argv[1], float(sys.argv[2])


def sleep(request, context):
    context.send_initial_metadata([("has", "begun")])
    end = time.monotonic() + float(request)
    while time.monotonic() < end and context.is_active():
        time.sleep(0.01)
    yield b"done"


async def sleep_async(request, context):
    await context.send_initial_metadata([("has", "begun")])
    await asyncio.sleep(float(request))
    yield b"done"


def bind(server, servicer, behaviour):
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    handlers = {"Sleep": grpc.unary_stream_rpc_method_handler(behaviour)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Echo", handlers)])
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)


async def serve_async():
    server, servicer = grpc.aio.server(), health.aio.HealthServicer()
    bind(server, servicer, sleep_async)
    await server.start()
    await resilience.wait_for_termination(server, servicer, drain=drain, grace=60)


def raise_the_signals_of_stdin():
    for line in sys.stdin.buffer.raw:
        signal.raise_signal(int(line))


threading.Thread(target=raise_the_signals_of_stdin, daemon=True).start()
if runtime == "aio":
    asyncio.run(serve_async())
else:
    server, servicer = grpc.server(resilience.executor(4)), health.HealthServicer()
    bind(server, servicer, sleep)
    server.start()
    resilience.wait_for_termination(server, servicer, drain=drain, grace=60)
print("returned")

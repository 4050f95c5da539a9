"""One service of a chain, written against the first release. It prints its address and its admin address.

Arguments: `sync` or `aio`, then the next service's address unless this is the last.
"""

import asyncio
import json
import sys

import grpc

from resilience_grpc import Resilience

POLICY = """version: 1
client:
  defaults:
    idempotent: true
    retry: {max_attempts: 4, backoff: {initial: 1ms}}
    retry_budget: off
    circuit_breaker: {min_calls: 1000}
server:
  deadline_margin: 1s
"""
METHOD = "/chain.Link/Call"

runtime, *following = sys.argv[1:]
resilience = Resilience.from_yaml(POLICY)
failures = []


def answer(request, context):
    if request == b"fail":
        failures.append(request)
        context.set_code(grpc.StatusCode.UNAVAILABLE)
    return json.dumps({"failures": len(failures), "time": context.time_remaining()}).encode()


def listen(server, handler):
    handlers = {"Call": grpc.unary_unary_rpc_method_handler(handler)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("chain.Link", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    return f"127.0.0.1:{port} {resilience.serve_admin(allow_control=True).address}"


def serve_sync():
    channel = following and resilience.intercept_channel(grpc.insecure_channel(*following))

    def relay(request, context):
        try:
            return channel.unary_unary(METHOD)(request)
        except grpc.RpcError as error:
            context.abort(error.code(), "the next service failed")

    server = grpc.server(resilience.executor(4), interceptors=[resilience.server_interceptor()])
    addresses = listen(server, relay if following else answer)
    server.start()
    print(addresses, flush=True)
    sys.stdin.read()
    server.stop(None)


async def serve_aio():
    channel = resilience.intercept_channel(grpc.aio.insecure_channel(*following))

    async def relay(request, context):
        try:
            return await channel.unary_unary(METHOD)(request)
        except grpc.RpcError as error:
            await context.abort(error.code(), "the next service failed")

    server = grpc.aio.server(interceptors=[resilience.aio_server_interceptor()])
    addresses = listen(server, relay)
    await server.start()
    print(addresses, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if runtime == "sync":
    serve_sync()
else:
    asyncio.run(serve_aio())

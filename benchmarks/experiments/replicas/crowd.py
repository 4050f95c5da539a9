"""Many clients of a traced sync server, on which a health watch would hold a thread."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from opentelemetry.instrumentation.grpc import server_interceptor

from resilience_grpc import Resilience

from ...harness.bench import Bench, Options
from ...harness.cells import Cell, part
from ...harness.open_loop import Phase, Results, offer
from ...harness.processes import METHOD, bind, listen, server_process
from ...harness.report import milliseconds
from ...harness.runner import run_here
from ...harness.targets import at_most

_WORKERS, _WORK, _TIMEOUT, _RATE, _SECONDS = 10, 0.05, 1.0, 100, 8


class Clients(NamedTuple):
    busy: int
    idle: int = 0  # These make one call each, and then only keep their channels open.
    load_after: float = 0.0


def _serve(parent: Connection) -> None:
    def work(request: bytes, context: Any) -> bytes:
        time.sleep(_WORK)
        return request

    server = grpc.server(ThreadPoolExecutor(_WORKERS), interceptors=[server_interceptor()])
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    listen(server, grpc.unary_unary_rpc_method_handler(work), parent)
    parent.send(bind(server))  # A channel with one address would not ask for its health.
    server.start()
    server.wait_for_termination()


def _measure(runtime: str, clients: Clients, is_ours: bool) -> Results:
    async def load(bench: Bench) -> Results:
        def connect() -> Any:
            if is_ours:
                return bench.runtime.balanced_channel(Resilience.from_yaml("version: 1"), [address, second])
            return bench.runtime.channel(address)

        busy = itertools.cycle([connect().unary_unary(METHOD) for _ in range(clients.busy)])
        for _ in range(clients.idle):
            await bench.runtime.start(connect().unary_unary(METHOD), b"", 30)
        phases = [Phase(clients.load_after, 0)] * bool(clients.load_after) + [Phase(_SECONDS, _RATE)]
        return (await offer(lambda _: bench.runtime.start(next(busy), b"", _TIMEOUT), phases))[-1]

    with server_process(_serve) as (address, pipe):
        second = pipe.recv()
        return run_here(load, Options(), runtime)


@part(
    {"busy-6": Clients(6), "busy-30": Clients(30), "idle-7": Clients(1, 7), "idle-7-late": Clients(1, 7, 15)},
    *("Client", "Calls", "Failed", "p99"),
)
def crowd(cell: Cell) -> list[list[str]]:
    """A traced server with 10 threads, at half its capacity. Each case gives its number of clients."""
    rows = []
    for is_ours in (True, False) if cell.has_controls else (True,):
        results = _measure(cell.runtime, cell.case, is_ours)
        failed = at_most(results.failed, 0, "d") if is_ours else str(results.failed)
        client = "resilience_grpc" if is_ours else "bare grpcio"
        rows.append([client, str(len(results.outcomes)), failed, milliseconds(results.latency(0.99))])
    return rows

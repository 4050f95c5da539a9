"""A replica in a process of its own, which SIGTERM stops. Its successor takes the same port. Linux only."""

import asyncio
import itertools
import multiprocessing
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from resilience_grpc import Resilience

from .processes import METHOD

WORK, DRAIN, GRACE = 0.02, 0.5, 5.0
_PATIENCE = 30
_WORKERS = 16

# A fresh interpreter would take longer to start than all the rest of a restart.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__])
# Starting one process reads the exit codes of the others, and a code that two threads read is lost.
_reaping = threading.Lock()


class RestartingServer:
    def __init__(self, runtime: str, drains: bool) -> None:
        # Bound and never listening, it keeps the port from other programs between one process and the next.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._reservation.getsockname()[1]}"
        self._arguments = runtime, self.address, drains
        self._start()

    def restart(self) -> None:
        """Returns once a call has reached the successor, as a rollout waits for readiness."""
        self._process.terminate()
        gives_up = time.monotonic() + _PATIENCE
        while (code := self._exit_code()) is None and time.monotonic() < gives_up:
            time.sleep(0.01)
        if code != 0:
            raise RuntimeError(f"a replica did not stop cleanly: its exit code is {code}")
        self._start()
        self._expect("a first call")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._reservation.close()

    def _exit_code(self) -> int | None:
        with _reaping:
            return self._process.exitcode

    def _start(self) -> None:
        self._pipe, theirs = _processes.Pipe()
        self._process = _processes.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        with _reaping:
            self._process.start()
        self._expect("a port")

    def _expect(self, what: str) -> None:
        if not self._pipe.poll(_PATIENCE):
            raise RuntimeError(f"a new replica did not get {what} within {_PATIENCE} s")
        self._pipe.recv()


def _serve(parent: Connection, runtime: str, address: str, drains: bool) -> None:
    """Tells the parent when it has its port, and when it gets its first call."""
    resilience, calls = Resilience.from_yaml("version: 1"), itertools.count()

    def prepare(server: Any, servicer: Any, behaviour: Any) -> None:
        _, service, method = METHOD.split("/")
        handlers = {method: grpc.unary_unary_rpc_method_handler(behaviour)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
        server.add_insecure_port(address)
        parent.send(None)

    def note_call() -> None:
        if not next(calls):
            parent.send(None)

    def work(request: bytes, context: Any) -> bytes:
        note_call()
        time.sleep(WORK)
        return request

    async def work_async(request: bytes, context: Any) -> bytes:
        note_call()
        return await asyncio.sleep(WORK, request)

    async def serve_async() -> None:
        prepare(server := grpc.aio.server(), servicer := health.aio.HealthServicer(), work_async)
        await server.start()
        if drains:
            await resilience.wait_for_termination(server, servicer, DRAIN, GRACE)
        else:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stopping := asyncio.Event()).set)
            await stopping.wait()
            await server.stop(GRACE)

    if runtime == "aio":
        asyncio.run(serve_async())
        return
    prepare(server := grpc.server(ThreadPoolExecutor(_WORKERS)), servicer := health.HealthServicer(), work)
    server.start()
    if drains:
        resilience.wait_for_termination(server, servicer, DRAIN, GRACE)
    else:
        signal.signal(signal.SIGTERM, lambda *_: server.stop(GRACE))
        server.wait_for_termination()

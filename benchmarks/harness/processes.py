"""Runs a benchmark's server in a process of its own."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import grpc

METHOD = "/bench.Service/Work"
_STARTUP_SECONDS = 60

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
logging.getLogger("resilience_grpc").addHandler(logging.NullHandler())  # The faults are on purpose.


def resident_megabytes() -> float:
    """Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def bind(server: Any) -> str:
    return f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"


def listen(server: Any, handler: Any, parent: Connection) -> None:
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("bench.Service", {"Work": handler})]
    )
    parent.send(bind(server))


@contextmanager
def server_process(main: Callable[..., None], *arguments: Any) -> Iterator[tuple[str, Connection]]:
    """Calls `main(pipe, *arguments)`, which must `listen` or send a string of its own once it is ready.

    Yields the address, or that string, and the pipe's other end.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=main, args=(theirs, *arguments), daemon=True)
    process.start()
    try:
        if not ours.poll(_STARTUP_SECONDS):
            raise RuntimeError("the server did not start")
        yield ours.recv(), ours
    finally:
        process.kill()
        process.join()

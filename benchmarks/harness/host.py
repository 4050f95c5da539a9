"""A process that runs services for an experiment.

Servers that are compared share one, because two processes running the same code differ by a few percent.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from .processes import server_process
from .services import Service

_T = TypeVar("_T")


class Host:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def start(self, service: Service) -> str:
        """Returns its address."""
        return self._ask(service)

    def run(self, function: Callable[[], _T]) -> _T:
        return self._ask(function)

    def cpu_seconds(self) -> float:
        return self.run(time.process_time)

    def _ask(self, order: object) -> Any:
        self._pipe.send(order)
        return self._pipe.recv()


@contextmanager
def host_process() -> Iterator[Host]:
    with server_process(_main) as (_, pipe):
        yield Host(pipe)


def _main(parent: Connection) -> None:
    async def obey() -> None:
        cleanup = AsyncExitStack()  # Never unwound: the parent kills this process.
        parent.send("ready")
        while True:
            order = await asyncio.to_thread(parent.recv)
            parent.send(await order.start(cleanup) if isinstance(order, Service) else order())

    asyncio.run(obey())

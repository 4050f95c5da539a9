"""A process that runs services for an experiment.

Servers that are compared share one, because two processes running the same code differ by a few percent.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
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
        return self.perform(service.start)

    def run(self, function: Callable[[], _T]) -> _T:
        return self._ask(function)

    def perform(self, function: Callable[[AsyncExitStack], Awaitable[_T]]) -> _T:
        """On the host's loop. What it opens lasts as long as the host."""
        return self._ask(function)

    def cpu_seconds(self) -> float:
        return self.run(time.process_time)

    def _ask(self, order: object) -> Any:
        self._pipe.send(order)
        return self._pipe.recv()


@contextmanager
def host_process() -> Iterator[Host]:
    with server_process(obey_parent) as (_, pipe):
        yield Host(pipe)


def obey_parent(parent: Connection) -> None:
    async def obey() -> None:
        cleanup = AsyncExitStack()  # Never unwound: the parent kills this process.
        parent.send("ready")
        while True:
            order = await asyncio.to_thread(parent.recv)
            parent.send(await order(cleanup) if inspect.iscoroutinefunction(order) else order())

    asyncio.run(obey())

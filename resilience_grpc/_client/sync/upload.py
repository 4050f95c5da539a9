import threading
from collections.abc import Iterator
from typing import Any

from ..._core.client.attempt import Attempt
from ..._core.client.replay import Next, ReplayLog


class SyncUpload:
    """Gives each attempt its own iterator over the caller's one. grpcio reads each on its own thread."""

    def __init__(self, source: Iterator[Any], log: ReplayLog) -> None:
        self._source = source
        self._log = log
        self._pulling = threading.Lock()

    def __call__(self, attempt: Attempt) -> Iterator[Any]:
        return self._messages(self._log.reader)

    def _messages(self, reader: int) -> Iterator[Any]:
        log = self._log
        while True:
            step = log.next(reader)
            if step is Next.WAIT:
                with self._pulling:
                    continue
            if step is Next.PULL:
                with self._pulling:
                    try:
                        step = next(self._source)
                    except BaseException as error:
                        log.end(None if isinstance(error, StopIteration) else error)
                        continue
                    if not log.record(reader, step):
                        return
            elif step is Next.END or step is Next.STALE:
                return
            yield step

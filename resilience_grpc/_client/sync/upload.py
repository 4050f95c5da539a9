from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

from ..._core.client.attempt import Attempt
from ..._core.client.replay import Next, ReplayLog
from ..._mechanisms.ticket import Ticket
from ..._runtime.waiting import wait_on_thread


class SyncUpload:
    """Gives each attempt its own iterator over the caller's one. grpcio reads each on its own thread."""

    def __init__(self, source: Iterator[Any], log: ReplayLog) -> None:
        self._source = source
        self._log = log

    def __call__(self, attempt: Attempt) -> Iterator[Any]:
        return self._messages(self._log.reader, attempt)

    def _messages(self, reader: int, attempt: Attempt) -> Iterator[Any]:
        log = self._log
        while (step := log.next(reader)) is not Next.END:
            if isinstance(step, Ticket):
                wait_on_thread(step)
            elif step is Next.STALE:
                if attempt.may_be_live:  # grpcio cancels a call whose iterator raises.
                    raise CancelledError("this attempt has been given up")
                return
            elif step is not Next.PULL:
                yield step
            else:
                try:
                    message = next(self._source)
                except StopIteration:
                    log.end()
                except BaseException as error:
                    log.end(error)
                    if reader == log.reader:
                        raise
                else:
                    if log.record(reader, message):
                        yield message

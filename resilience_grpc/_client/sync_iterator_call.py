import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import grpc

from .errors import SyncCancelled, SyncFailure


class IteratorCall:
    """Makes a call of the bare iterator that an inner interceptor may return for a stream.

    OpenTelemetry's does. Such a stream is only seen to end by reading it.
    """

    def __init__(self, responses: Iterator[Any]) -> None:
        self._responses = responses
        self._end: Any = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._responses)
        except StopIteration:
            self._end = self._end or SyncFailure(grpc.StatusCode.OK, "")
            raise
        except grpc.RpcError as error:
            self._end = error if isinstance(error, grpc.Call) else None
            raise

    def done(self) -> bool:
        return self._end is not None

    def add_done_callback(self, fn: Callable[[Any], None]) -> None:
        """The reader reports the end instead."""

    def initial_metadata(self) -> Any:
        return () if self._end is None else self._end.initial_metadata()

    def cancel(self) -> bool:
        self._end = SyncCancelled()
        # A generator cannot be closed while another thread reads it. It is dropped when that read returns.
        with contextlib.suppress(ValueError, AttributeError):
            self._responses.close()  # type: ignore[attr-defined]
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._end, name)

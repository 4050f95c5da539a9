"""Calls that ended on this side, dressed as the objects that grpcio's callers already handle."""

import asyncio
import sys
from collections.abc import Callable, Generator
from types import TracebackType
from typing import Any, NoReturn, Self

import grpc

from .._core.refusals import Refusal

CANCELLED_DETAILS = "Locally cancelled by application!"


class Rejected(grpc.RpcError):
    """A call was refused before it was sent. `reason` says why, for instance "circuit_open".

    It is also the error that grpcio would raise: a `grpc.Call` and a `grpc.Future` on a sync channel,
    an `AioRpcError` on an aio one.
    """

    reason: str


class SyncFailure(grpc.RpcError, grpc.Call, grpc.Future):  # type: ignore[type-arg]
    def __init__(self, code: grpc.StatusCode, details: str, raises: BaseException | None = None) -> None:
        super().__init__(code, details)
        self._code = code
        self._details = details
        self._raises = raises

    def __str__(self) -> str:
        return f"{self._code.name}: {self._details}"

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details

    def debug_error_string(self) -> str:
        return self._details

    def initial_metadata(self) -> Any:
        return ()

    def trailing_metadata(self) -> Any:
        return ()

    def is_active(self) -> bool:
        return False

    def time_remaining(self) -> Any:
        return None

    def cancel(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def running(self) -> bool:
        return False

    def done(self) -> bool:
        return True

    def add_callback(self, callback: Callable[[], None]) -> bool:
        return False

    def add_done_callback(self, fn: Callable[[Any], None]) -> None:
        fn(self)

    def exception(self, timeout: float | None = None) -> Any:
        return self._raises or self

    def result(self, timeout: float | None = None) -> NoReturn:
        raise self.exception()

    def traceback(self, timeout: float | None = None) -> TracebackType | None:
        error = self.exception()
        try:
            raise error
        except BaseException:
            return sys.exc_info()[2]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NoReturn:
        raise self._raises or self


class SyncRejected(Rejected, SyncFailure):
    def __init__(self, refusal: Refusal) -> None:
        SyncFailure.__init__(self, refusal.code, refusal.details)
        self.args = (refusal,)  # So that it survives pickling and copying.
        self._refusal = refusal
        self.reason = refusal.reason.value


class SyncCancelled(SyncFailure):
    def __init__(self, *_: object) -> None:
        super().__init__(grpc.StatusCode.CANCELLED, CANCELLED_DETAILS)

    def cancelled(self) -> bool:
        return True

    def exception(self, timeout: float | None = None) -> NoReturn:
        raise grpc.FutureCancelledError


def sync_stand_in(cause: Refusal | BaseException | None) -> SyncFailure:
    if cause is None:
        return SyncCancelled()
    if isinstance(cause, Refusal):
        return SyncRejected(cause)
    return SyncFailure(grpc.StatusCode.INTERNAL, f"The call failed locally: {cause!r}", cause)


class AioRejected(Rejected, grpc.aio.AioRpcError):
    def __init__(self, refusal: Refusal) -> None:
        grpc.aio.AioRpcError.__init__(
            self, refusal.code, grpc.aio.Metadata(), grpc.aio.Metadata(), refusal.details, refusal.details
        )
        self._refusal = refusal
        self.reason = refusal.reason.value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._refusal,)


class AioStandIn:
    """Answers for an aio call that is over and has no attempt to answer for it."""

    def __init__(self, cause: Refusal | BaseException | None) -> None:
        self._cause = cause
        self.is_refusal = isinstance(cause, Refusal)
        if cause is None:
            self._code, self._details = grpc.StatusCode.CANCELLED, CANCELLED_DETAILS
        elif isinstance(cause, Refusal):
            self._code, self._details = cause.code, cause.details
        elif isinstance(cause, grpc.aio.AioRpcError):
            self._code, self._details = cause.code(), cause.details() or ""
        else:
            self._code, self._details = grpc.StatusCode.INTERNAL, f"The call failed locally: {cause!r}"

    def raise_error(self) -> NoReturn:
        if self._cause is None:
            raise asyncio.CancelledError
        raise AioRejected(self._cause) if isinstance(self._cause, Refusal) else self._cause

    def done(self) -> bool:
        return True

    def cancel(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return self._code is grpc.StatusCode.CANCELLED

    async def code(self) -> grpc.StatusCode:
        return self._code

    async def details(self) -> str:
        return self._details

    async def debug_error_string(self) -> str:
        return self._details

    async def initial_metadata(self) -> Any:
        return self._metadata("initial_metadata")

    async def trailing_metadata(self) -> Any:
        return self._metadata("trailing_metadata")

    def _metadata(self, kind: str) -> Any:
        is_status = isinstance(self._cause, grpc.aio.AioRpcError)
        return (getattr(self._cause, kind)() if is_status else None) or grpc.aio.Metadata()

    async def read(self) -> NoReturn:
        self.raise_error()

    wait_for_connection = read

    def __await__(self) -> Generator[Any, None, Any]:
        return self.read().__await__()

    def __aiter__(self) -> NoReturn:
        self.raise_error()

"""Server interceptors that record what reaches a service, in a file that outlives a killed process."""

import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import grpc

from ..bookstore.serving.tracing import is_bookstore_call
from .faults import wrap_unary

_CHARGE = "/bookstore.Payment/Charge"


class Arrival(NamedTuple):
    trace_id: str
    method: str
    is_sealed: bool


class Charge(NamedTuple):
    order_id: str


def read_record(path: str) -> Iterator[Arrival | Charge]:
    with open(path) as lines:
        for line in lines:
            match line.split():
                case ["arrival", trace_id, method, is_sealed]:
                    # Its reader may keep millions.
                    yield Arrival(sys.intern(trace_id), sys.intern(method), is_sealed == "True")
                case ["charge", order_id]:
                    yield Charge(order_id)
                case _:
                    raise ValueError(f"the witness's record has a damaged line: {line!r}")


class _Recorder:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _note_arrival(self, details: grpc.HandlerCallDetails) -> None:
        metadata = dict(details.invocation_metadata)
        if is_bookstore_call(details) and "traceparent" in metadata:
            trace_id = metadata["traceparent"].split("-")[1]
            self._write(
                f"arrival {trace_id} {details.method} {'sealed=1' in metadata.get('x-resilience', '')}"
            )

    def _write(self, line: str) -> None:
        os.write(self._file, f"{line}\n".encode())  # One append, so that processes do not mix their lines.


class Witness(_Recorder, grpc.ServerInterceptor):
    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        self._note_arrival(handler_call_details)
        handler = continuation(handler_call_details)
        if handler_call_details.method == _CHARGE:
            return wrap_unary(handler, handler_call_details, self._charge)
        return handler

    def _charge(self, behaviour: Any, request: Any, context: grpc.ServicerContext) -> Any:
        self._write(f"charge {request.order_id}")
        return behaviour(request, context)


class AioWitness(_Recorder, grpc.aio.ServerInterceptor):
    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        self._note_arrival(handler_call_details)
        return await continuation(handler_call_details)

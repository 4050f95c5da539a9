import threading
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any

import grpc

from .._core.plans.registry import Registry
from .._core.server.call import ServerCall
from .._runtime.waiting import wait_on_thread
from .handlers import Behaviour, arrive, behaviour_of, refusing_handler, with_behaviour
from .sync_behaviours import refuse, run_non_blocking, run_stream, run_unary

_OPTIONS = ("experimental_non_blocking", "experimental_thread_pool")

# grpcio runs the interceptors and the handler of an RPC in one context, where the executor finds this.
arriving_call: ContextVar[ServerCall] = ContextVar("resilience_arriving_call")


class SyncServerInterceptor(grpc.ServerInterceptor):
    """Takes no permit itself: it runs before grpcio has decided whether the handler will ever be queued."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = continuation(handler_call_details)
        if handler is None:
            return None
        call = arrive(self._registry, handler, handler_call_details)
        arriving_call.set(call)
        if call.refusal is not None:
            return refusing_handler(lambda _, context: refuse(call, context))
        behaviour = behaviour_of(handler)
        handle = partial(_handle, call, run_stream if handler.response_streaming else run_unary, behaviour)
        for option in _OPTIONS:
            if hasattr(behaviour, option):
                setattr(handle, option, getattr(behaviour, option))
        return with_behaviour(handler, handle, behaviour)


def _handle(
    call: ServerCall, run: Behaviour, behaviour: Behaviour, request: Any, context: Any, send: Any = None
) -> Any:
    if not call.is_admitted:  # The server has some other executor.
        while (ticket := call.admit(monotonic())) is not None:
            wait_on_thread(ticket, threading.Event())
    if not context.add_callback(lambda: call.abandon(monotonic())):
        call.abandon(monotonic())
    if send is not None:
        return run_non_blocking(call, behaviour, request, context, send)
    return run(call, behaviour, request, context)

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from .._core.scheduler import Scheduler
from .._core.server.call import ServerCall
from .._mechanisms.ticket import Ticket
from .sync_interceptor import arriving_call

_REFUSAL_WORKERS = 2
_MAX_QUEUED_REFUSALS = 1024
_LONGEST_PAUSE = 0.1


class AdmittingExecutor(ThreadPoolExecutor):
    """Applies limits before the pool's queue, and answers refusals on threads that no handler can occupy."""

    def __init__(self, max_workers: int | None, thread_name_prefix: str, timers: Scheduler) -> None:
        super().__init__(max_workers, thread_name_prefix)
        self._timers = timers
        self._refusals = ThreadPoolExecutor(_REFUSAL_WORKERS, "resilience-refusals")
        self._room_for_refusals = threading.Semaphore(_MAX_QUEUED_REFUSALS)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        work = partial(fn, *args, **kwargs)
        scope = getattr(fn, "__self__", None)
        call = scope.get(arriving_call) if isinstance(scope, Context) else None
        if call is None or call.is_admitted:  # Not an RPC, or work that a handler passes on.
            return super().submit(work)
        if (ticket := call.admit(monotonic())) is not None:
            finished: Future[Any] = Future()
            self._wait(call, work, ticket, finished)
            return finished
        if call.refusal is None:
            return self._dispatch(call, work)
        # When refusals pile up, slowing intake leaves the flood in grpcio's own bounded queue.
        has_room = self._room_for_refusals.acquire(timeout=_LONGEST_PAUSE)
        refused = self._dispatch(call, work)
        if has_room:
            refused.add_done_callback(lambda _: self._room_for_refusals.release())
        return refused

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._refusals.shutdown(wait, cancel_futures=cancel_futures)

    def _dispatch(self, call: ServerCall, work: Callable[[], Any]) -> Future[Any]:
        try:
            future = super().submit(work) if call.refusal is None else self._refusals.submit(work)
        except BaseException:
            call.abandon(monotonic())
            raise
        future.add_done_callback(partial(_abandon_if_never_started, call))
        return future

    def _wait(self, call: ServerCall, work: Callable[[], Any], ticket: Ticket, finished: Future[Any]) -> None:
        first = threading.Lock()

        def resume() -> None:
            if not first.acquire(blocking=False):
                return
            if ticket.granted is not None and timer is not None:
                timer.cancel()
            if (next_ticket := call.admit(monotonic())) is not None:
                self._wait(call, work, next_ticket, finished)
                return
            try:
                self._dispatch(call, work).add_done_callback(lambda _: finished.set_result(None))
            except RuntimeError as error:  # Shut down meanwhile.
                finished.set_exception(error)

        timer = None
        timer = self._timers.call_later(ticket.patience, resume)
        ticket.on_decided(resume)


def _abandon_if_never_started(call: ServerCall, _: object) -> None:
    # grpcio skips the handler after expiry in the queue, a bad message or an outer interceptor's refusal.
    if not call.has_started:
        call.abandon(monotonic())

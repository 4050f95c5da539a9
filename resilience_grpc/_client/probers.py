"""Sends health checks, for replicas and for the policy's `health_check` alike."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

import grpc

from .._core.client.health_probe import CHECK, Ask, HealthProbe, OnOutcome, code_of
from .._core.scheduler import Scheduler
from .._mechanisms.health import Health
from .._mechanisms.replicas.reported_health import TIMEOUT
from .._runtime import clock
from .._runtime.grpcio_compat import begin_call
from .._runtime.threads import Threads
from .attachment import Attachment
from .handled import handled

_MAX_SERVICES = 1000


class Prober:
    """Runs the probes of one channel. The channel and its stubs keep it alive, and its probes do not."""

    def __init__(
        self, channel: Any, attachment: Attachment, ask: Ask, scheduler: Callable[[], Scheduler | None]
    ) -> None:
        self._channel, self._attachment, self._ask, self._scheduler = channel, attachment, ask, scheduler
        self.target, self.observer = attachment.target, attachment.registry.observer
        self._is_closed = False  # By its owner, beneath us.
        self._probes: dict[str, HealthProbe] = {}

    def watch(self, service: str) -> None:
        """Starts probing if the policy asks for it, unless that is already under way."""
        running = self._probes.get(service)
        if running.health is not None if running else len(self._probes) >= _MAX_SERVICES:
            return
        if self.health(service) is not None and (scheduler := self._scheduler()) is not None:
            probe = self._probes[service] = HealthProbe(self, service, scheduler)
            # In a context of its own, or every probe would belong to the trace of whoever made the stub.
            Context().run(scheduler.call_soon, probe.tick)

    def health(self, service: str) -> Health | None:
        return self._attachment.registry.health(self.target, service, self._attachment.backend)

    def methods(self) -> list[Callable[[], Any]] | None:
        attachment = self._attachment
        if self._is_closed or attachment.is_closed or attachment.threads.is_closed:
            return None
        channels = [self._channel] if attachment.pool is None else attachment.pool.channels()
        return [partial(each.unary_unary, handled(CHECK)) for each in channels]

    def ask(self, method: Callable[[], Any], request: bytes, timeout: float, on_outcome: OnOutcome) -> None:
        def hear(outcome: object, seconds: float) -> None:
            if isinstance(outcome, ValueError | grpc.aio.UsageError) and "closed" in str(outcome):
                self._is_closed, outcome = self._attachment.pool is None, None
            on_outcome(outcome, seconds)

        self._ask(method, request, timeout, hear)


def ask_sync(
    threads: Threads, method: Callable[[], Any], request: bytes, timeout: float, on_outcome: OnOutcome
) -> None:
    """A check that has been sent needs no thread. Its outcome waits until one of a few is free to take it."""

    def finish() -> None:
        began_at = clock.now()
        try:
            outcome = receive() if receive else method()(request, timeout=timeout)
        except Exception as error:
            outcome = error.with_traceback(None)
        # Its wait for a thread is not the server's doing.
        has_timed_out = code_of(outcome) is grpc.StatusCode.DEADLINE_EXCEEDED
        on_outcome(outcome, timeout if has_timed_out else clock.now() - began_at)

    try:
        receive = begin_call(method(), request, timeout)
    except Exception as error:
        on_outcome(error, 0.0)
    else:
        # One that passes the user's interceptors may block, and must not hold up news of a replica.
        (threads.quick_checks if receive and timeout <= TIMEOUT else threads.slow_checks).put(finish)


class Tasks(set["asyncio.Task[None]"]):
    """Those that an aio channel runs for itself."""

    def ask(self, method: Callable[[], Any], request: bytes, timeout: float, on_outcome: OnOutcome) -> None:
        async def check() -> None:
            began_at, outcome = clock.now(), None
            try:
                outcome = await method()(request, timeout=timeout)
            except Exception as error:
                outcome = error.with_traceback(None)
            finally:
                on_outcome(outcome, clock.now() - began_at)

        if (loop := asyncio._get_running_loop()) is not None:
            self.add(task := loop.create_task(check()))
            task.add_done_callback(self.discard)

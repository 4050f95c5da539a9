"""Sends the health probes of one wrapped channel."""

import asyncio
import weakref
from abc import ABC, abstractmethod
from contextvars import Context
from typing import Any

import grpc

from .._core.health_probe import CHECK, HealthProbe, OnReply
from .._core.scheduler import Scheduler
from .._runtime.loop_scheduler import LoopScheduler
from .invocation import Attachment

_MAX_SERVICES = 1000


class Prober(ABC):
    """The channel and its stubs keep it alive, and its probes do not."""

    def __init__(self, channel: Any, attachment: Attachment) -> None:
        self._channel, self._attachment = channel, attachment
        self._probes: dict[str, HealthProbe] = {}
        self._is_closed = False

    @property
    def is_closed(self) -> bool:
        return self._is_closed or self._attachment.threads.is_closed

    def close(self) -> None:
        self._is_closed = True

    def watch(self, service: str) -> None:
        """Starts probing if the policy asks for it, unless that is already under way."""
        running, attachment = self._probes.get(service), self._attachment
        if running.health is not None if running else len(self._probes) >= _MAX_SERVICES:
            return
        if attachment.registry.asks_for_health(service) and (scheduler := self._scheduler()) is not None:
            probe = HealthProbe(attachment.registry, attachment.target, service, weakref.ref(self), scheduler)
            self._probes[service] = probe
            # In a context of its own, or every probe would belong to the trace of whoever made the stub.
            Context().run(scheduler.call_soon, probe.tick)

    def ask(self, request: bytes, timeout: float, on_reply: OnReply) -> None:
        try:
            self._send(self._channel.unary_unary(CHECK), request, timeout, on_reply)
        except (ValueError, grpc.aio.UsageError):  # The channel has been closed.
            self.close()

    @abstractmethod
    def _scheduler(self) -> Scheduler | None: ...

    @abstractmethod
    def _send(self, check: Any, request: bytes, timeout: float, on_reply: OnReply) -> None: ...


class SyncProber(Prober):
    def _scheduler(self) -> Scheduler:
        return self._attachment.threads.timers

    def _send(self, check: Any, request: bytes, timeout: float, on_reply: OnReply) -> None:
        def replied(call: Any) -> None:
            if isinstance(call.exception(), ValueError):  # Closed, as an interceptor reports it.
                self.close()
            else:
                on_reply(call.code(), call.result() if call.code() is grpc.StatusCode.OK else b"")

        check.future(request, timeout=timeout).add_done_callback(replied)


class AioProber(Prober):
    _task: asyncio.Task[None] | None = None

    def _scheduler(self) -> Scheduler | None:
        try:
            return LoopScheduler(asyncio.get_running_loop(), self._attachment.threads.timers)
        except RuntimeError:
            return None  # A stub made before its loop runs starts probing with its first call.

    def _send(self, check: Any, request: bytes, timeout: float, on_reply: OnReply) -> None:
        self._task = asyncio.create_task(self._await(check(request, timeout=timeout), on_reply))

    async def _await(self, call: Any, on_reply: OnReply) -> None:
        try:
            on_reply(grpc.StatusCode.OK, await call)
        except grpc.aio.AioRpcError as error:
            on_reply(error.code(), b"")
        except grpc.aio.UsageError:
            self.close()

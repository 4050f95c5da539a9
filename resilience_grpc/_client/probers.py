"""Sends the health probes of one wrapped channel."""

import asyncio
import weakref
from abc import ABC, abstractmethod
from contextvars import Context
from typing import Any

import grpc

from .._core.client.health_probe import CHECK, HealthProbe, OnReply
from .._core.scheduler import Scheduler
from .._runtime.loop_scheduler import LoopScheduler
from .attachment import Attachment
from .handled import handled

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

    @abstractmethod
    def ask(self, request: bytes, timeout: float, on_reply: OnReply) -> None: ...

    @abstractmethod
    def _scheduler(self) -> Scheduler | None: ...

    def _failed(self, error: Exception, on_reply: OnReply) -> None:
        if isinstance(error, grpc.Call | grpc.aio.AioRpcError):
            on_reply(error.code(), b"")
        elif isinstance(error, ValueError | grpc.aio.UsageError) and "closed" in str(error):
            self.close()
        else:
            on_reply(None, b"")


class SyncProber(Prober):
    def ask(self, request: bytes, timeout: float, on_reply: OnReply) -> None:
        def block() -> None:
            try:
                response = self._channel.unary_unary(handled(CHECK))(request, timeout=timeout)
            except Exception as error:
                self._failed(error, on_reply)
            else:
                on_reply(grpc.StatusCode.OK, response)

        # Even a future may block in an interceptor, and every retry in the process waits on the timer thread.
        self._attachment.threads.workers.run(block)

    def _scheduler(self) -> Scheduler:
        return self._attachment.threads.timers


class AioProber(Prober):
    _task: asyncio.Task[None] | None = None

    def ask(self, request: bytes, timeout: float, on_reply: OnReply) -> None:
        async def wait() -> None:
            try:
                response = await self._channel.unary_unary(handled(CHECK))(request, timeout=timeout)
            except Exception as error:
                self._failed(error, on_reply)
            else:
                on_reply(grpc.StatusCode.OK, response)

        self._task = asyncio.create_task(wait())

    def _scheduler(self) -> Scheduler | None:
        try:
            return LoopScheduler(asyncio.get_running_loop(), self._attachment.threads)
        except RuntimeError:
            return None  # A stub made before its loop runs starts probing with its first call.

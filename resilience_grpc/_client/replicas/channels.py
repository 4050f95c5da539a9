"""The channels that `Resilience.channel` and `aio_channel` return.

Each wraps a *template*: a channel like those to its replicas, which never connects. It shows what lies
beneath us, and has grpcio check the user's arguments at once. Under `instrument`, the template is the channel
that the program `asked` for.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import grpc

from ..._core.client.health_probe import CHECK
from ..._mechanisms.replicas.replica import Connectivity
from ..._mechanisms.replicas.waiters import poll_after
from ..._runtime import clock
from ..._runtime.grpcio_compat import (
    ChannelRequest,
    copy_interceptors,
    loop_of,
    protect_lock_of_channel,
    without_interceptors,
)
from ..._runtime.loop_scheduler import LoopScheduler
from ..._runtime.own_channels import own_channel
from ..._runtime.waiting import without_waiting
from ..._runtime.workers import WorkQueue
from ..aio.channel import AioChannel
from ..attachment import Attachment
from ..probers import Tasks, ask_sync
from ..sync.channel import SyncChannel
from .addresses import Address, Addresses, is_for_grpcio
from .connection import Dialler
from .options import ChannelOptions, Pairs
from .pool import Pool

_State = grpc.ChannelConnectivity
_STATES = {
    None: _State.IDLE,
    Connectivity.SERVING: _State.READY,
    Connectivity.CONNECTING: _State.CONNECTING,
    Connectivity.DOWN: _State.TRANSIENT_FAILURE,
}
_TEMPLATE = "ipv4:127.0.0.1:1"
_LONGEST_POLL = 0.2  # For a watch on the state.

Subscriber = Callable[[grpc.ChannelConnectivity], None]


class BalancedChannel(SyncChannel):
    def __init__(self, template: grpc.Channel, attachment: Attachment, pool: Pool) -> None:
        attachment.pool = self._pool = pool
        super().__init__(template, attachment)
        self._subscribers: list[tuple[Subscriber, list[_State]]] = []  # With the last that each was told.
        self._subscribing = threading.RLock()
        self._notices = WorkQueue(attachment.threads.run_on_worker)  # A done-callback may be waiting for one.
        self._is_polling, self._changed_at = False, 0.0

    def subscribe(self, callback: Subscriber, try_to_connect: bool = False) -> None:
        with self._subscribing:
            self._subscribers.append((callback, []))
            self._tell_subscribers()
            if not self._is_polling:
                self._poll()
        if try_to_connect:
            self._pool.start()

    def unsubscribe(self, callback: Subscriber) -> None:
        with self._subscribing:
            self._subscribers = [each for each in self._subscribers if each[0] != callback]

    def close(self) -> None:
        self._subscribers = []
        super().close()
        self._pool.close()

    def _poll(self) -> None:
        with self._subscribing:
            self._tell_subscribers()
            self._is_polling = bool(self._subscribers)
            if self._is_polling:
                pause = poll_after(clock.now() - self._changed_at, _LONGEST_POLL)
                self._attachment.threads.chores.call_later(pause, self._poll)

    def _tell_subscribers(self) -> None:
        state = _STATES[self._pool.connectivity()]
        for callback, told in self._subscribers:
            if told != [state]:
                told[:], self._changed_at = [state], clock.now()
                self._notices.put(partial(callback, state))


class BalancedAioChannel(AioChannel):
    def __init__(self, template: grpc.aio.Channel, attachment: Attachment, pool: Pool, tasks: Tasks) -> None:
        attachment.pool = self._pool = pool
        super().__init__(template, attachment)
        self._tasks = tasks

    def get_state(self, try_to_connect: bool = False) -> grpc.ChannelConnectivity:
        if self._attachment.is_closed:
            return _State.SHUTDOWN
        state = _STATES[self._pool.connectivity()]
        if try_to_connect and state is _State.IDLE:
            self._pool.start()
        return state

    async def wait_for_state_change(self, last_observed_state: grpc.ChannelConnectivity) -> None:
        began_at = clock.now()
        while self.get_state() is last_observed_state:
            await asyncio.sleep(poll_after(clock.now() - began_at, _LONGEST_POLL))

    async def channel_ready(self) -> None:
        while (state := self.get_state(try_to_connect=True)) is not _State.READY:
            if state is _State.SHUTDOWN:
                raise grpc.aio.UsageError("Channel is closed.")
            await self.wait_for_state_change(state)

    async def close(self, grace: float | None = None) -> None:
        await super().close(grace)
        self._pool.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def open_channel(
    addresses: Addresses,
    credentials: grpc.ChannelCredentials | None,
    pairs: Pairs,
    authority: str | None,
    interceptors: Sequence[Any],
    attachment: Attachment,
    asked: ChannelRequest | None = None,
    kind: type[BalancedChannel] = BalancedChannel,
) -> grpc.Channel:
    def dial(target: str, pairs: Pairs) -> tuple[grpc.Channel, Any]:
        bare = asked.dial(target, pairs) if asked else _dial(grpc, target, credentials, pairs)
        protect_lock_of_channel(bare)
        return grpc.intercept_channel(bare, *interceptors), bare.unary_unary(CHECK)

    options = ChannelOptions(pairs, authority)
    if _is_left_to_grpcio(addresses, options):
        return SyncChannel(dial(str(addresses).strip(), options.pairs)[0], attachment)
    threads = attachment.threads  # The connections must not hold the attachment, which holds the pool.
    dialler = Dialler(dial, lambda each: each.close(), partial(ask_sync, threads), options, threads.chores)
    pool = Pool(addresses, dialler, attachment.registry, threads, attachment.target)
    template = asked.dial() if asked else dial(_TEMPLATE, options.for_replica(Address(_TEMPLATE)))[0]
    return kind(template, attachment, pool)


def open_aio_channel(
    addresses: Addresses,
    credentials: grpc.ChannelCredentials | None,
    pairs: Pairs,
    authority: str | None,
    interceptors: Sequence[Any],
    attachment: Attachment,
    asked: ChannelRequest | None = None,
    kind: type[BalancedAioChannel] = BalancedAioChannel,
) -> grpc.aio.Channel:
    def dial(target: str, pairs: Pairs) -> Any:
        if asked:
            return asked.dial(target, pairs)
        return _dial(grpc.aio, target, credentials, pairs, interceptors=list(interceptors))

    def dial_like_template(target: str, pairs: Pairs) -> tuple[Any, Any]:
        copy_interceptors(template, channel := dial(target, pairs))
        return channel, without_interceptors(channel.unary_unary(CHECK))

    options, tasks = ChannelOptions(pairs, authority), Tasks()
    if _is_left_to_grpcio(addresses, options):
        return AioChannel(dial(str(addresses).strip(), options.pairs), attachment)
    template = asked.dial() if asked else dial(_TEMPLATE, options.for_replica(Address(_TEMPLATE)))
    scheduler = LoopScheduler(loop_of(template) or asyncio.get_event_loop(), attachment.threads)
    dialler = Dialler(dial_like_template, _close_at_once, tasks.ask, options, scheduler)
    pool = Pool(addresses, dialler, attachment.registry, attachment.threads, attachment.target)
    return kind(template, attachment, pool, tasks)


def _close_at_once(channel: grpc.aio.Channel) -> None:
    """With no grace grpcio waits for nothing, and the loop may not run long enough for a task."""
    if asyncio._get_running_loop() is not None:
        without_waiting(channel.close(None))


def _is_left_to_grpcio(addresses: Addresses, options: ChannelOptions) -> bool:
    return is_for_grpcio(addresses) or (isinstance(addresses, str) and options.needs_dns_records)


def _dial(module: Any, target: str, credentials: Any, pairs: Pairs, **others: Any) -> Any:
    with own_channel():
        if credentials is None:
            return module.insecure_channel(target, pairs, **others)
        return module.secure_channel(target, credentials, pairs, **others)

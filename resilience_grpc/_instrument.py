"""Policies for channels and servers that other code creates.

grpcio's factory functions are left as they are, and the hook is beneath them. So it also catches a library
that imported one by name long ago, and OpenTelemetry, which replaces and restores them, never meets it.
"""

import inspect
import logging
from collections.abc import Iterable
from typing import Any, Self

import grpc

from ._client.aio.channel import AioChannel
from ._client.aio.interceptors import is_ours
from ._client.attachment import Attachment, Shape
from ._client.handled import HandledMethod
from ._client.replicas.addresses import is_for_grpcio
from ._client.replicas.channels import BalancedAioChannel, BalancedChannel, open_aio_channel, open_channel
from ._client.sync.channel import SyncChannel
from ._core.plans.registry import Registry
from ._runtime.grpcio_compat import ChannelRequest, interceptors_on, wrap_new_channels
from ._runtime.own_channels import making_own_channel
from ._runtime.threads import Threads
from ._server.installing import attach_new_servers

_log = logging.getLogger("resilience_grpc")
_EXPORTERS = "opentelemetry.exporter."
_AUTHORITY_OPTIONS = ("grpc.default_authority", "grpc.ssl_target_name_override")

_active: list["Instrumentation"] = []  # The last one applies.


class Instrumentation:
    """In force for the whole process, until `undo` or the end of its `with` block."""

    def __init__(self, registry: Registry, threads: Threads, servers: bool, is_default: bool = False) -> None:
        """One that `is_default` gives way to all others."""
        self._registry, self._threads, self._covers_servers = registry, threads, servers
        self._was_used = False
        if not wrap_new_channels(_wrap) or (servers and not attach_new_servers(_policy_for_server)):
            raise RuntimeError(f"grpcio {grpc.__version__} cannot be instrumented; attach the policy by hand")
        _active.insert(0 if is_default else len(_active), self)

    def undo(self) -> None:
        """Channels and servers that already exist keep their policies."""
        if self in _active:
            _active.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exc_info: object) -> None:
        self.undo()
        if kind is None and not self._was_used:
            _log.warning(
                "No channel was created inside `with instrument()`, so no client got the policies. Some "
                "clients connect on their first call. For those, call instrument() without `with`."
            )


def undo_all(registry: Registry) -> None:
    for each in _active.copy():
        if each._registry is registry:
            each.undo()


def _wrap(asked: ChannelRequest) -> Any:
    latest = _active[-1:]  # One step, since another thread may undo it.
    if not latest or making_own_channel.get() or _is_for_exporter():
        return None
    for each in _active.copy():
        each._was_used = True
    HandledMethod.is_needed = True
    attachment = Attachment(latest[0]._registry, latest[0]._threads, asked.address)
    if attachment.registry.policy.addresses_for(asked.address):
        return _balanced(asked, attachment)
    return (_AioChannel if asked.is_aio else _SyncChannel)(asked.dial(), attachment)


def _balanced(asked: ChannelRequest, attachment: Attachment) -> Any:
    registry, address = attachment.registry, asked.address

    def addresses() -> Iterable[str]:
        # A reload may change them, or remove them.
        return registry.policy.addresses_for(address) or [address]

    # The replicas stand for the server that the program named, so TLS checks that name.
    has_own = any(key in _AUTHORITY_OPTIONS for key, _ in asked.options) or is_for_grpcio(address)
    authority = None if has_own else address.removeprefix("dns:").rpartition("/")[2]
    arguments = addresses, None, asked.options, authority, (), attachment, asked
    if asked.is_aio:
        return open_aio_channel(*arguments, _BalancedAioChannel)
    return open_channel(*arguments, _BalancedChannel)


def _policy_for_server() -> tuple[Registry, Threads] | None:
    covering = [each for each in _active.copy() if each._covers_servers and not making_own_channel.get()]
    for each in covering:
        each._was_used = True
    return (covering[-1]._registry, covering[-1]._threads) if covering else None


def _is_for_exporter() -> bool:
    """Under our policies, each failed export would make more spans to export."""
    frame = inspect.currentframe()
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith(_EXPORTERS):
        frame = frame.f_back
    return frame is not None


class _Instrumented:
    """Gives way to policies that were attached by hand, further out or further in."""

    _inner: Any

    def _method(self, shape: Shape, method: str, *args: Any, **kwargs: Any) -> Any:
        if type(method) is HandledMethod or any(map(is_ours, interceptors_on(self._inner) or ())):
            return getattr(self._inner, shape.name)(str(method), *args, **kwargs)
        return super()._method(shape, method, *args, **kwargs)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        # Whoever made the channel takes it for grpcio's own, and may replace its list of interceptors.
        inner = self.__dict__.get("_inner")
        object.__setattr__(inner if name in getattr(inner, "__dict__", ()) else self, name, value)


class _SyncChannel(_Instrumented, SyncChannel):
    pass


class _AioChannel(_Instrumented, AioChannel):
    pass


class _BalancedChannel(_Instrumented, BalancedChannel):
    pass


class _BalancedAioChannel(_Instrumented, BalancedAioChannel):
    pass

"""Talks to one process's admin service."""

from collections.abc import Iterator
from typing import Self

import grpc
from grpc import StatusCode

from .._policy.problems import printable
from .._runtime.own_channels import own_channel
from . import messages
from .codec import decode, sendable
from .errors import AdminError, NotListening
from .reading import Reading
from .server import KEEPALIVE

_OPTIONS = [
    *KEEPALIVE,
    # gRPC's own backoff grows to two minutes, and a process that is back must be seen at once.
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    # The reader of a watch needs no second thread. A grpcio that drops this option would ignore it.
    ("SingleThreadedUnaryStream", 1),
]
_COMMAND_TIMEOUT = 10.0
_LONGEST_DETAILS = 800


class AdminClient:
    """Every failure is an `AdminError`. `close` ends a watch that another thread is reading."""

    def __init__(
        self, address: str, credentials: grpc.ChannelCredentials | None = None, server_name: str | None = None
    ) -> None:
        self.address = address
        self._uses_tls = credentials is not None
        options = [*_OPTIONS, *([("grpc.ssl_target_name_override", server_name)] if server_name else [])]
        with own_channel():
            if credentials is None:
                self._channel = grpc.insecure_channel(address, options)
            else:
                self._channel = grpc.secure_channel(address, credentials, options)
        self._watch = self._channel.unary_stream(
            f"/{messages.SERVICE}/WatchSnapshots",
            messages.WatchSnapshotsRequest.SerializeToString,
            messages.SnapshotPart.FromString,
        )
        self._force = self._channel.unary_unary(
            f"/{messages.SERVICE}/ForceBreaker",
            messages.ForceBreakerRequest.SerializeToString,
            messages.ForceBreakerResponse.FromString,
        )

    def watch(self, interval: float, timeout: float | None = None) -> Iterator[Reading]:
        """Never ends but by raising."""
        try:
            call = self._watch(messages.WatchSnapshotsRequest(interval_ms=round(interval * 1000)), timeout)
        except ValueError:  # How grpcio says that the channel is closed.
            raise AdminError("the connection was closed") from None
        try:
            yield from decode(call)
        except grpc.RpcError as error:
            raise self._explained(error) from None
        finally:
            call.cancel()
        raise AdminError("it ended the stream")

    def force_breaker(
        self, action: str, name: str, target: str | None = None, *, requested_by: str = "", reason: str = ""
    ) -> bool:
        """Returns whether the breaker is in `mode: observe`."""
        request = messages.ForceBreakerRequest(
            action=messages.ACTIONS.number(action),
            name=sendable(name),
            target=sendable(target),
            requested_by=sendable(requested_by),
            reason=sendable(reason),
        )
        try:
            return bool(self._force(request, _COMMAND_TIMEOUT).is_observed)
        except grpc.RpcError as error:
            raise self._explained(error) from None

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _explained(self, error: grpc.RpcError) -> AdminError:
        # The text is the peer's, and is bound for a terminal.
        details = printable((error.details() or "")[:_LONGEST_DETAILS])
        match error.code():
            case StatusCode.UNIMPLEMENTED:
                return AdminError("this is not an admin port: use the address given to serve_admin()")
            case StatusCode.DEADLINE_EXCEEDED:
                return AdminError("it did not answer in time")
            case StatusCode.UNAVAILABLE if "connection refused" in details.lower():
                return NotListening()
            case StatusCode.UNAVAILABLE if "timed out" in details.lower() or "timeout" in details.lower():
                return AdminError("it does not answer")
            case StatusCode.UNAVAILABLE if not self._uses_tls and "failed to connect" in details:
                return AdminError(f"cannot connect; if the port uses TLS, pass --tls or --ca ({details})")
            case StatusCode.UNAVAILABLE | StatusCode.CANCELLED:
                return AdminError(f"no connection ({details})")
        return AdminError(details or error.code().name)

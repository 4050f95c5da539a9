from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 1.0  # For the calls in flight when a server stops.

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # A proxy named in the environment cannot reach our loopback.
    ("grpc.max_reconnect_backoff_ms", 1000),  # Or a channel goes on failing long after an outage.
)
SERVER_OPTIONS = (("grpc.so_reuseport", 0),)  # Or two servers could be given the same port.


@dataclass(frozen=True)
class Service:
    # Named as in the proto file. It is built with a channel for each of `calls`, by keyword.
    servicer: type
    add_to_server: Callable[[Any, Any], None]
    is_aio: bool = False
    calls: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.servicer.__name__.lower()

    @property
    def full_name(self) -> str:
        return f"bookstore.{self.servicer.__name__}"

    @property
    def reflected_names(self) -> tuple[str, ...]:
        return self.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME

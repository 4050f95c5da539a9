from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from resilience_grpc import channel_options

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 1.0  # For the calls in flight when a server stops.

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # A proxy named in the environment cannot reach our loopback.
    *channel_options(),  # Or a channel goes on failing long after an outage.
)
SERVER_OPTIONS = (("grpc.so_reuseport", 0),)  # Or two servers could be given the same port.


@dataclass(frozen=True)
class Service:
    # Named as in the proto file. It is built with a channel for each of `calls`, by keyword.
    servicer: type
    add_to_server: Callable[[Any, Any], None]
    is_aio: bool = False
    calls: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()  # Its other arguments: "resilience", "database" or both.
    background: Callable[[Any], Coroutine[Any, Any, None]] | None = None  # Runs while an aio service serves.

    def build(self, channels: Mapping[str, object], **on_offer: object) -> Any:
        return self.servicer(**channels, **{name: on_offer[name] for name in self.uses})

    @property
    def name(self) -> str:
        return self.servicer.__name__.lower()

    @property
    def full_name(self) -> str:
        return f"bookstore.{self.servicer.__name__}"

    @property
    def reflected_names(self) -> tuple[str, ...]:
        return self.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME

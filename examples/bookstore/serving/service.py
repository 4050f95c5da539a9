from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from resilience_grpc import channel_options

LOOPBACK = "127.0.0.1"
DRAIN_SECONDS = 0.5  # After SIGTERM, for callers to learn that the server is going.
GRACE_SECONDS = 1.0  # For the calls in flight when a server stops.

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # A proxy named in the environment cannot reach our loopback.
    *channel_options(),  # Or a channel goes on failing long after an outage.
)
SERVER_OPTIONS = (("grpc.so_reuseport", 0),)  # Or two servers could be given the same port.


class Running(NamedTuple):
    address: str
    wait: Callable[[], Any]  # Until SIGTERM or `stop` has stopped the server. Await it if that is async.
    stop: Callable[[], object]  # From any thread.


@dataclass(frozen=True)
class Service:
    # Named as in the proto file. It is built with a channel for each of `calls`, by keyword.
    servicer: type
    add_to_server: Callable[[Any, Any], None]
    is_aio: bool = False
    calls: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()  # Its other arguments: "resilience", "database" or both.
    background: Callable[[Any], Coroutine[Any, Any, None]] | None = None  # Runs while an aio service serves.
    replicas: int = 1

    def build(self, channels: Mapping[str, object], **on_offer: object) -> Any:
        return self.servicer(**channels, **{name: on_offer[name] for name in self.uses})

    @property
    def name(self) -> str:
        return self.servicer.__name__.lower()

    @property
    def process_names(self) -> list[str]:
        return [self.name] if self.replicas == 1 else [f"{self.name}-{n + 1}" for n in range(self.replicas)]

    @property
    def full_name(self) -> str:
        return f"bookstore.{self.servicer.__name__}"

    @property
    def reflected_names(self) -> tuple[str, ...]:
        return self.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME

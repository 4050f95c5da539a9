"""A channel's options, read as grpcio reads them: where one is repeated, the first counts."""

import os
from collections.abc import Sequence
from typing import Any

from ..._runtime.options import channel_options
from .addresses import Address
from .service_config import ServiceConfig

Pairs = Sequence[tuple[str, Any]]

_AUTHORITY, _PROXY, _CONFIG = "grpc.default_authority", "grpc.http_proxy", "grpc.service_config"


class ChannelOptions:
    def __init__(self, pairs: Pairs, authority: str | None) -> None:
        self.pairs = pairs if authority is None else [(_AUTHORITY, authority), *pairs]
        self._first = first = {_text(key): _text(value) for key, value in reversed(self.pairs)}
        # The environment is read now, as it is for a bare channel, though replicas are dialled later.
        proxy = first.get(_PROXY, _variable("grpc_proxy", "https_proxy", "http_proxy"))
        self._proxy = proxy if first.get("grpc.enable_http_proxy", True) else ""
        self._exempt = [each.strip().lower() for each in _variable("no_grpc_proxy", "no_proxy").split(",")]
        self.inhibits_health = bool(first.get("grpc.inhibit_health_checking"))
        self.needs_dns_records = bool(  # TXT and SRV, which only grpcio can read.
            not first.get("grpc.service_config_disable_resolution", True)
            or first.get("grpc.dns_enable_srv_queries")
        )
        self.service_config = ServiceConfig(first)

    def is_proxied(self, host: str) -> bool:
        """In doubt it is, because grpcio then decides, and nothing goes around a proxy."""
        domains = (each if each.startswith(".") else f".{each}" for each in self._exempt if each)
        is_exempt = host.lower() in self._exempt or host.lower().endswith(tuple(domains))
        return bool(self._proxy) and not is_exempt

    def for_replica(self, address: Address, socket: str = "") -> Pairs:
        """Channels that give the same name for `socket` share one, as bare channels to one address do."""
        forced = [(_CONFIG, self.service_config.for_replica), ("resilience_grpc.socket", socket)]
        # A name that was resolved here is exempt from the proxy, though its IP addresses may not be listed.
        forced += [(_PROXY, "" if address.name else self._proxy)]
        is_named = address.authority is None or "grpc.ssl_target_name_override" in self._first
        defaults = [] if is_named else [(_AUTHORITY, address.authority)]
        return [*forced, *self.pairs, *defaults, *channel_options()]


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _variable(*names: str) -> str:
    """The first that is set counts, even if it is empty."""
    return next((os.environ[name] for name in names if name in os.environ), "")

"""What users may write as an address, and the replicas that it stands for."""

import ipaddress
import os
import re
import socket
import urllib.request
from collections.abc import Callable, Iterable
from typing import NamedTuple

Addresses = str | Iterable[str] | Callable[[], str | Iterable[str]]

MAX_ADDRESSES = 100_000
_HOST_AND_PORT = re.compile(
    r"(?:dns:(?:///)?(?![0-9]+$))?(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?"
)
# grpcio resolves these itself. So it does any other scheme with slashes, as in xds:///name.
_FOR_GRPCIO = re.compile(
    r"(unix|unix-abstract|vsock|ipv4|ipv6|xds):\S+|(?!https?:|grpcs?:|tcp:|dns:///)[a-z][\w+.-]*://\S+"
)
_DEFAULT_PORT = 443
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXEMPTING_VARIABLES = ("no_grpc_proxy", "no_proxy")


class Address(NamedTuple):
    target: str  # As grpcio dials it.
    name: str | None = None  # What it was resolved from, which TLS checks.


class Name(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return _joined(*self)


def is_for_grpcio(address: object) -> bool:
    return isinstance(address, str) and _FOR_GRPCIO.fullmatch(address.strip()) is not None


def parse(addresses: str | Iterable[str]) -> list[Address | Name]:
    entries = (
        [addresses]
        if isinstance(addresses, str | bytes) or not isinstance(addresses, Iterable)
        else addresses
    )
    parsed: list[Address | Name] = []
    for entry in entries:
        if len(parsed) == MAX_ADDRESSES:
            raise ValueError(f"there are more than the limit of {MAX_ADDRESSES} addresses")
        parsed.append(_parse_one(entry))
    return parsed


def look_up(name: Name) -> list[Address]:
    """It blocks. Empty if there is no answer."""
    if _is_proxied(name):
        return []
    try:
        answers = socket.getaddrinfo(name.host, name.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [Address(_joined(str(answer[4][0]), name.port), str(name)) for answer in answers]


def _parse_one(entry: object) -> Address | Name:
    if not isinstance(entry, str):
        raise TypeError(f"expected an address such as 'orders:50051', not {entry!r}")
    if is_for_grpcio(entry):
        return Address(entry.strip())
    match = _HOST_AND_PORT.fullmatch(entry.strip())
    if match is None or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 65536:
        raise ValueError(
            f"{entry!r} is not an address such as 'orders:50051', '[::1]:50051' or 'dns:///orders:50051'; "
            "give several as a list"
        )
    try:
        return Address(_joined(str(ipaddress.ip_address(match["ipv6"] or match["host"])), port))
    except ValueError:
        if match["ipv6"] or match["host"].replace(".", "").isdigit():
            raise ValueError(f"{entry!r} does not hold a valid host or IP address") from None
    return Name(match["host"], port)


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_proxied(name: Name) -> bool:
    """Then it is for the proxy to resolve. These are the variables that grpcio reads."""
    exempt = next(filter(None, map(os.environ.get, _EXEMPTING_VARIABLES)), "")
    is_exempt = urllib.request.proxy_bypass_environment(name.host, {"no": exempt})  # type: ignore[attr-defined]
    return any(map(os.environ.get, _PROXY_VARIABLES)) and not is_exempt

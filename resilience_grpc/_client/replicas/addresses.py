"""What users may write as an address, and the replicas that it stands for."""

import inspect
import ipaddress
import itertools
import re
import socket
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

Addresses = str | Iterable[str] | Callable[[], str | Iterable[str]]

MAX_ADDRESSES = 100_000
_DNS = re.compile(r"dns:(///|/)?(?![0-9]+$)")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_IP_LIST = re.compile(r"ipv[46]:(?:///|/)?(\S*,\S*)")
# grpcio resolves these itself. So it does any other scheme with slashes, as in xds:///name.
_FOR_GRPCIO = re.compile(
    r"(unix|unix-abstract|vsock|xds):\S+|ipv[46]:[^\s,]+"
    r"|(?!https?:|grpcs?:|tcp:|ipv[46]:|dns:///)[a-z][\w+.-]*://\S+"
)
_DEFAULT_PORT = 443


class Address(NamedTuple):
    target: str  # As grpcio dials it.
    authority: str | None = None  # What a bare channel would send, if that is not the target.
    name: str | None = None  # What it was resolved from.


class Name(NamedTuple):
    host: str
    port: int
    authority: str  # As it was written, which may be with no port.

    @property
    def unresolved(self) -> Address:
        """For grpcio to resolve, or its proxy."""
        return Address(_joined(self.host, self.port), self.authority)


def is_for_grpcio(address: object) -> bool:
    return isinstance(address, str) and _FOR_GRPCIO.fullmatch(address.strip()) is not None


def backend_of(addresses: Addresses) -> Hashable:
    """Equal for two channels only if they are sure to lead to the same replicas."""
    if isinstance(addresses, list | tuple | set | frozenset):
        return frozenset(map(str, addresses))
    return weakref.ref(addresses) if inspect.isfunction(addresses) else object()


def parse(addresses: str | Iterable[str]) -> list[Address | Name]:
    is_one = isinstance(addresses, str | bytes) or not isinstance(addresses, Iterable)
    entries = (each for entry in ([addresses] if is_one else addresses) for each in _parse_entry(entry))
    if len(parsed := list(itertools.islice(entries, MAX_ADDRESSES + 1))) > MAX_ADDRESSES:
        raise ValueError(f"there are more than the limit of {MAX_ADDRESSES} addresses")
    return parsed


def look_up(name: Name) -> list[Address]:
    """It blocks. Empty if there is no answer."""
    try:
        answers = socket.getaddrinfo(name.host, name.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    # An IPv6 address may have a zone, without which it cannot be dialled.
    hosts = (f"{at[0]}%{at[-1]}" if len(at) == 4 and at[-1] else str(at[0]) for *_, at in answers)
    return [Address(_joined(host, name.port), name.authority, name.host) for host in hosts]


def _parse_entry(entry: object) -> list[Address | Name]:
    if not isinstance(entry, str):
        raise TypeError(f"expected an address such as 'orders:50051', not {entry!r}")
    if is_for_grpcio(text := entry.strip()):
        return [Address(text)]
    if (listed := _IP_LIST.fullmatch(text)) is None:
        return [_parse_host(text[scheme.end() :] if (scheme := _DNS.match(text)) else text, entry)]
    parts = [_parse_host(part, entry) for part in listed[1].split(",") if part]
    if not parts or any(isinstance(each, Name) for each in parts):
        raise ValueError(f"{entry!r} must list only IP addresses; give names as a list")
    return [each._replace(authority=listed[1]) for each in parts]


def _parse_host(text: str, entry: str) -> Address | Name:
    match = _HOST_AND_PORT.fullmatch(text)
    if match is None or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 65536:
        raise ValueError(
            f"{entry!r} is not an address such as 'orders:50051', '[::1]:50051' or 'dns:///orders:50051'; "
            "give several as a list"
        )
    try:
        target = _joined(str(ipaddress.ip_address(match["ipv6"] or match["host"])), port)
    except ValueError:
        if match["ipv6"] or match["host"].replace(".", "").isdigit():
            raise ValueError(f"{entry!r} does not hold a valid host or IP address") from None
        return Name(match["host"], port, text)
    return Address(target, None if text == target else text)


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

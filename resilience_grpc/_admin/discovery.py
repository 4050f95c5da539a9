"""From what an operator types to the addresses of admin ports."""

import socket
from collections.abc import Callable
from typing import NamedTuple

from .addresses import split_ports
from .client import AdminClient
from .errors import AdminError

MAX_ADDRESSES = 1000
_DNS = "dns:///"


class Location(NamedTuple):
    """Some ports of one host or, if it `is_dns`, of every address that the name has."""

    host: str
    ports: range
    is_dns: bool = False

    def __str__(self) -> str:
        last = f"-{self.ports[-1]}" if len(self.ports) > 1 else ""
        return f"{_DNS if self.is_dns else ''}{self.host}:{self.ports[0]}{last}"


class Host(NamedTuple):
    """One machine or pod of a location."""

    name: str
    location: Location

    @property
    def addresses(self) -> list[str]:
        return [f"{self.name}:{port}" for port in self.location.ports]

    def __str__(self) -> str:
        return str(Location(self.name, self.location.ports))


Connect = Callable[[str, Location], AdminClient]


def parse_location(text: str) -> Location:
    address = text.removeprefix(_DNS)
    if text.startswith(("dns:/", _DNS)) and ("/" in address or ":" not in address):
        raise ValueError(f"expected dns:///NAME:PORT, such as dns:///shop:9901-9908, not {text[:80]!r}")
    return Location(*split_ports(address), is_dns=address != text)


def look_up(location: Location) -> list[Host]:
    """Raises `AdminError` if the name has no address."""
    if not location.is_dns:
        return [Host(location.host, location)]
    try:
        found = socket.getaddrinfo(location.host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise AdminError(f"the name cannot be resolved ({error})") from None
    # A pod that has both kinds of address is one pod.
    names = {str(address[0]) for family, *_, address in found if family == socket.AF_INET}
    return [Host(name, location) for name in sorted(names or {f"[{address[0]}]" for *_, address in found})]

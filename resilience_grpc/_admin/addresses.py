import ipaddress
import re

MAX_PORTS = 1000

_ADDRESS = re.compile(
    r"(?:(\[[0-9A-Za-z:.%]{2,64}\]|[\w.-]{1,253}):)?([0-9]{1,5})(?:-([0-9]{1,5}))?", re.ASCII
)


def split_ports(address: str) -> tuple[str, range]:
    """Ports alone are on loopback.

    gRPC itself would take a missing port for 443, and an empty host for every interface.
    """
    match = _ADDRESS.fullmatch(address)
    if match is None or max(first := int(match[2]), last := int(match[3] or first)) > 65535:
        examples = "127.0.0.1:9901, [::1]:9901 or 127.0.0.1:9901-9908"
        raise ValueError(f"expected HOST:PORT, such as {examples}, not {address[:80]!r}")
    if match[3] and not 0 < first <= last < first + MAX_PORTS:
        raise ValueError(
            f"expected a range of 1 to {MAX_PORTS:,} ports above 0, lowest first, not {first}-{last}"
        )
    return match[1] or "127.0.0.1", range(first, last + 1)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"

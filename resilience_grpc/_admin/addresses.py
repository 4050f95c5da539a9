import ipaddress
import re

_ADDRESS = re.compile(r"(\[[0-9A-Za-z:.%]{2,64}\]|[\w.-]{1,253}):([0-9]{1,5})", re.ASCII)


def split_address(address: str) -> tuple[str, int]:
    """gRPC itself would take a missing port for 443, and an empty host for every interface."""
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match[2]) > 65535:
        raise ValueError(f"expected HOST:PORT, such as 127.0.0.1:9901 or [::1]:9901, not {address[:80]!r}")
    return match[1], int(match[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"

"""How long a request waited before a WSGI server got to it."""

import socket
import struct
import sys
from typing import Any

# The start of Linux's `struct tcp_info`, as far as `tcpi_last_data_recv`.
_TCP_INFO = struct.Struct("52xI")


def time_since_received(environ: dict[str, Any]) -> float:
    """The kernel notes when data last came, even before `accept`. Zero if there is no TCP socket to ask."""
    connection = environ.get("gunicorn.socket")
    if sys.platform != "linux" or connection is None:
        return 0.0
    try:
        milliseconds: int = _TCP_INFO.unpack(
            connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        )[0]
    except (OSError, struct.error):
        return 0.0
    return milliseconds / 1000

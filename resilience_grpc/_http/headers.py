"""The request headers that the middleware reads. One that is malformed counts as absent."""

import math
import re
import time

from .._core.wire import KEY

Headers = dict[str, str]  # By lower-case name.

_TIMEOUT, _START = "x-envoy-expected-rq-timeout-ms", "x-request-start"
ONLY_IF_TRUSTED = (KEY, "x-envoy-attempt-count", _TIMEOUT, _START)

_MILLISECONDS = re.compile(r"[0-9]{1,9}")
# Proxies write seconds, milliseconds or microseconds since 1970. The first ten digits are the seconds.
_TIMESTAMP = re.compile(r"(?:t=)?([0-9]{10})\.?([0-9]{3,9})")
_LONGEST_WAIT = 60.0  # Any more is taken for a wrong clock.


def stated_timeout(headers: Headers) -> float:
    match = _MILLISECONDS.fullmatch(headers.get(_TIMEOUT, ""))
    return (match and int(match[0]) / 1000) or math.inf  # To Envoy, zero is no timeout.


def stated_wait(headers: Headers) -> float:
    """The time since a proxy passed the request on."""
    match = _TIMESTAMP.fullmatch(headers.get(_START, ""))
    waited = time.time() - float(f"{match[1]}.{match[2]}") if match else 0.0
    return waited if 0 < waited < _LONGEST_WAIT else 0.0

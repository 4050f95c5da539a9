from typing import Any

import grpc

from ..._core.client.attempt import SUCCESS, Reply
from ..endpoint import LOCAL_FAULTS


def reply_of(finished: Any, read_headers: bool = False) -> Reply:
    """Reads a finished sync call, or its error."""
    code = finished.code()
    trailers = finished.trailing_metadata()
    if code is grpc.StatusCode.OK:
        return Reply(code, trailers) if trailers else SUCCESS
    has_headers = read_headers and bool(finished.initial_metadata())
    return Reply(code, trailers, finished.details() in LOCAL_FAULTS, has_headers)

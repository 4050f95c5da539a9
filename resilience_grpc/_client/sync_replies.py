from typing import Any

import grpc

from .._core.attempt import SUCCESS, Reply

# grpcio has no other way to say that the fault lay on the caller's side.
_LOCAL_FAULTS = frozenset(
    {
        "Exception serializing request!",
        "Exception iterating requests!",
        "Exception raised while intercepting the RPC",
    }
)


def reply_of(finished: Any) -> Reply:
    """Reads a finished sync call, or its error."""
    code = finished.code()
    trailers = finished.trailing_metadata()
    if code is grpc.StatusCode.OK:
        return Reply(code, trailers) if trailers else SUCCESS
    return Reply(code, trailers, finished.details() in _LOCAL_FAULTS)

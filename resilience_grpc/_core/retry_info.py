"""Reads `google.rpc.RetryInfo` from a status's details, with no need of its generated code."""

from typing import Any

from google.protobuf import any_pb2, duration_pb2, empty_pb2, wrappers_pb2
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

DETAILS_KEY = "grpc-status-details-bin"

_DETAILS_FIELD = 3  # Of google.rpc.Status.


def retry_delay(status: bytes) -> float | None:
    try:
        fields: Any = UnknownFieldSet(empty_pb2.Empty.FromString(status))
        for field in fields:
            if field.field_number == _DETAILS_FIELD:
                detail = any_pb2.Any.FromString(field.data)
                if detail.TypeName() == "google.rpc.RetryInfo" and detail.value:
                    # Its only field is a message, which has the wire format of bytes.
                    delay = duration_pb2.Duration.FromString(
                        wrappers_pb2.BytesValue.FromString(detail.value).value
                    )
                    return max(0.0, delay.seconds + delay.nanos / 1e9)
    except (DecodeError, TypeError):
        pass
    return None

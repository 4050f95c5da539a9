"""Whether a method is a read, and what follows from that, in words."""

from collections.abc import Iterator

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from .._policy.levels import Level, key_that_makes_a_read, overrules_proto
from .._policy.schema import ClientSettings
from .._policy.values import format_duration


def has_no_side_effects(method: MethodDescriptor) -> bool:
    return bool(method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS)


def has_side_effects(method: MethodDescriptor) -> bool:
    """IDEMPOTENT is how a proto marks a write that is safe to repeat. No option at all says nothing."""
    return bool(method.GetOptions().idempotency_level == MethodOptions.IDEMPOTENT)


def read_or_write(level: Level[ClientSettings]) -> str:
    if key := key_that_makes_a_read(level.settings):
        return f"a read, because of {key}"
    if overrules_proto(level):
        return "may write"
    return "may write, unless its proto has idempotency_level = NO_SIDE_EFFECTS"


def consequences(settings: ClientSettings, finish_within: float) -> Iterator[str]:
    """For a call that is made while a request is being served."""
    if settings.detached:
        yield "it is detached, so it goes on when its request's caller leaves or the deadline passes"
        return
    if key_that_makes_a_read(settings):
        yield "if its request's caller leaves: it is cancelled, unless the request may have written"
    else:
        yield "if its request's caller leaves: it is still sent, and the request's later calls are too"
    late = "one that begins later is refused"
    if finish_within:
        late += (
            ", unless the request may have written or is cleaning up; it is then sent once, and must end "
            f"within finish_within ({format_duration(finish_within)})"
        )
    yield f"at its request's deadline: a call under way ends, and {late}"

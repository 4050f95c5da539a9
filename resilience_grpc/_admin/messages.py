"""The messages of protos/admin.proto.

Generated modules are tied to a release of protobuf. A descriptor set loads on all of them, and a private pool
cannot clash with an application that compiles the same file.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PACKAGE = "resilience_grpc.admin.v1"
SERVICE = f"{PACKAGE}.Admin"
DESCRIPTOR_SET = files(__package__).joinpath("admin.binpb").read_bytes()

_pool = descriptor_pool.DescriptorPool()
_pool.AddSerializedFile(
    descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET).file[0].SerializeToString()
)


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"{PACKAGE}.{name}"))


WatchSnapshotsRequest = _message("WatchSnapshotsRequest")
SnapshotPart = _message("SnapshotPart")
ForceBreakerRequest = _message("ForceBreakerRequest")
ForceBreakerResponse = _message("ForceBreakerResponse")


class Words:
    """An enum's values as the words that the library uses: STATE_HALF_OPEN is half_open."""

    def __init__(self, enum: Any) -> None:
        self._words: dict[int, str] = {
            each.number: each.name.partition("_")[2].lower() for each in enum.values if each.number
        }
        self._numbers = {word: number for number, word in self._words.items()}

    def number(self, word: str) -> int:
        return self._numbers[word]

    def word(self, number: int) -> str:
        """A later release may send a value that this one has no word for."""
        return self._words.get(number, "unknown")


ACTIONS = Words(_pool.FindEnumTypeByName(f"{PACKAGE}.ForceBreakerRequest.Action"))

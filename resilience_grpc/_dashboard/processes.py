"""The processes that have answered, each counted once."""

from collections import defaultdict
from collections.abc import Iterable

from .._admin.reading import Reading
from .._telemetry.snapshot import ReplicaSnapshot
from .names import Names
from .sources import Sighting


class Process:
    def __init__(self, address: str, reading: Reading, service: str, is_live: bool) -> None:
        self.address, self.service, self.is_live = address, service, is_live
        self.reading, self.snapshot = reading, reading.snapshot
        # By target and gRPC service.
        self.replicas: defaultdict[tuple[str | None, str | None], list[ReplicaSnapshot]] = defaultdict(list)
        for replica in self.snapshot.replicas:
            for called in replica.services:
                self.replicas[replica.target, called].append(replica)


def identify(sightings: Iterable[Sighting], names: Names, now: float) -> list[Process]:
    """Brings `names` up to date."""
    distinct: dict[str, tuple[Sighting, Reading]] = {}
    # The live come first, for a process that is given under two addresses and answers at one.
    for sighting in sorted(sightings, key=lambda each: not each.is_live(now)):
        if sighting.reading is not None:
            distinct.setdefault(sighting.reading.process_id, (sighting, sighting.reading))
    names.update([reading for _, reading in distinct.values()])
    return [
        Process(sighting.address, reading, names.of(reading), sighting.is_live(now))
        for sighting, reading in distinct.values()
    ]

from dataclasses import dataclass

from .._telemetry.snapshot import Snapshot


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """A snapshot, with whose it is and when it was taken. Times are in seconds on that process's clock."""

    process_id: str
    host: str
    pid: int
    started_at: float
    finished_at: float
    interval: float  # Until the next one.
    snapshot: Snapshot
    name: str = ""  # Of its service, if it was given one.

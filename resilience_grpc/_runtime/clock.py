"""The time that every decision is told. Timers and grpcio's deadlines follow the system's clock instead."""

from time import monotonic

_skipped = 0.0


def now() -> float:
    return monotonic() + _skipped


def skip(seconds: float) -> None:
    """For tests. It moves the clock of the whole process, and never back."""
    global _skipped
    _skipped += seconds

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from .calls import RESUMED, Call, plan_call
from .control import CutShort


class Tally:
    """Hands out the calls in order, and keeps how they ended, in constant space."""

    def __init__(self, seed: int) -> None:
        self.started = 0
        self.outcomes: Counter[str] = Counter()
        self.styles: Counter[str] = Counter()
        self.streams: Counter[str] = Counter()  # Those that can be resumed.
        self.cut_short: Counter[CutShort] = Counter()  # Of the aio calls.
        self.worst_overrun = 0.0, "no call"
        self.longest_stall = 0.0  # Tells an overrun on a busy machine from one in the library.
        self.crashes, self.first_crash = 0, ""
        self._seed = seed
        self._lock = threading.Lock()

    @property
    def ended(self) -> int:
        with self._lock:
            return self.outcomes.total()

    def next_call(self) -> Call:
        with self._lock:
            number, self.started = self.started, self.started + 1
        return plan_call(self._seed, number)

    @contextmanager
    def timing(self, call: Call, style: str, cancellation: type[BaseException]) -> Iterator[list[Any]]:
        """Around a whole call, to its last message. Whatever it raises is its outcome.

        A stream's messages go into the list.
        """
        replies: list[Any] = []
        due, outcome, crash = time.monotonic() + call.timeout, "OK", None
        try:
            yield replies
        except grpc.RpcError as error:
            outcome = error.code().name
            crash = error if error.code() is grpc.StatusCode.UNKNOWN else None  # A handler's exception.
        except cancellation:
            outcome = "CANCELLED"
        except Exception as error:
            outcome, crash = "raised", error
        overrun = time.monotonic() - due
        name = f"{call.method.name}, {style}"
        with self._lock:
            self.outcomes[outcome] += 1
            self.styles[style] += 1
            self.worst_overrun = max(self.worst_overrun, (overrun, f"{name}, {outcome}"))
            if call.method.name == RESUMED:
                self.streams[_state_of(call.request, replies, outcome == "OK")] += 1
            if style.startswith("aio") and outcome in ("CANCELLED", "DEADLINE_EXCEEDED"):
                self.cut_short[CutShort(call.method.shape, outcome == "CANCELLED")] += 1
            if crash is not None:
                self.crashes += 1
                self.first_crash = self.first_crash or f"{name}: {crash!r}"


def _state_of(request: Any, labels: list[Any], is_complete: bool) -> str:
    """A stream may fail, but what it has delivered by then must be in order."""
    due = list(range(request.after + 1, request.last + 1))
    if [label.number for label in labels] != (due if is_complete else due[: len(labels)]):
        return "garbled"
    return "moved" if len({label.printer for label in labels}) > 1 else "stayed"

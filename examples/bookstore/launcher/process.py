import contextlib
import json
import os
import select
import subprocess
import sys
import threading
from typing import Any

from .faults import Counts
from .spans import SpanRecord
from .variant import ROOT, Variant

_REPLY_SECONDS = 60.0
_EXIT_SECONDS = 10.0


class ServiceProcess:
    """The parent's handle on one `child`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.child", name],
            cwd=ROOT,
            env={"GRPC_VERBOSITY": "ERROR", **os.environ},  # Or gRPC logs each connection cut at exit.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C reaches only the parent, which then stops its children.
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def serve(self, variant: Variant, addresses: dict[str, str], quiet: bool) -> str:
        """Returns the address, once it accepts calls."""
        return self._ask({"policy": variant.policy, "addresses": addresses, "quiet": quiet})

    def take_down(self) -> None:
        """Every call is answered UNAVAILABLE. The process stays, to count them."""
        self._ask(["set_fault", True, 0])

    def slow_down(self, seconds: float) -> None:
        self._ask(["set_fault", False, seconds])

    def restore(self) -> None:
        self._ask(["set_fault", False, 0])

    def counts(self, once_in_flight: int = 0) -> Counts:
        """Counted from the last `take_down`, `slow_down` or `restore`. Can first wait for calls to arrive."""
        return Counts(*self._ask(["counts", once_in_flight]))

    def spans(self, trace_id: int) -> list[SpanRecord]:
        return self._ask(["spans", trace_id])

    def ask_to_exit(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def wait_for_exit(self) -> None:
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()

    def _ask(self, message: object) -> Any:
        with self._lock, contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=self._process.stdin, flush=True)
            has_replied, _, _ = select.select([self._process.stdout], [], [], _REPLY_SECONDS)
            if has_replied and (reply := self._process.stdout.readline()):
                return json.loads(reply)
        raise ChildProcessError(f"the {self.name} process did not answer")

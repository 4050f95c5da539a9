"""The admin service, its client and its messages, and a real process to watch."""

import os
import socket
import time
from contextlib import ExitStack, contextmanager

from resilience_grpc._admin import codec, messages
from resilience_grpc._admin.client import AdminClient
from resilience_grpc._admin.codec import MAX_TEXT, encode_lists, encode_process
from resilience_grpc._admin.errors import AdminError
from resilience_grpc._admin.feed import MAX_WATCHERS, SHORTEST_INTERVAL
from resilience_grpc._admin.measuring import add_windows
from resilience_grpc._admin.suggestions import suggest_policy
from tests.support.plans import registry_of
from tests.support.servers import PATIENCE, Act, Script, path, unavailable

__all__ = [
    "BREAKER",
    "MAX_TEXT",
    "MAX_WATCHERS",
    "METHOD",
    "SHORTEST_INTERVAL",
    "AdminClient",
    "AdminError",
    "Application",
    "add_windows",
    "codec",
    "encode_lists",
    "encode_process",
    "first",
    "free_ports",
    "messages",
    "suggest_policy",
]

METHOD = path("unary_unary").removeprefix("/")
BREAKER = "circuit_breaker: {consecutive_failures: 3, open_for: 1h}"


class Application:
    """A client with a policy, the backend that it calls, and its admin service."""

    def __init__(self, rig, settings=BREAKER, *, runtime="sync", **options):
        self.script, self.resilience = Script(Act()), rig.policy(client=settings)
        self.registry = registry_of(self.resilience)
        self.client = rig.client(runtime, rig.server(runtime, self.script), self.resilience)
        self.admin = self.resilience.serve_admin(**options)
        self.address = self.admin.address

    def trip(self):
        self.script.play(unavailable())
        for _ in range(3):
            self.client.call()

    def breaker(self):
        [method] = self.resilience.snapshot().methods
        return method.breaker.state, method.breaker.held_by


def first(readings, condition=lambda reading: True):
    give_up = time.monotonic() + PATIENCE
    for reading in readings:
        if condition(reading):
            return reading
        assert time.monotonic() < give_up, "the condition never held"
    raise AssertionError("the readings ended")


@contextmanager
def free_ports(count, keep_last=False):
    """The first and last of a run of ports. A last one that is kept is bound, and does not listen."""
    # Below those that the system hands out, so that no other test is given one meanwhile.
    for start in range(20000 + os.getpid() % 500 * 20, 32000, count):
        with ExitStack() as stack:
            held = [stack.enter_context(socket.socket()) for _ in range(count)]
            try:
                for port, each in enumerate(held, start):
                    each.bind(("127.0.0.1", port))
            except OSError:
                continue
            for each in held[: -1 if keep_last else None]:
                each.close()
            yield start, start + count - 1
            return
    raise OSError("no ports are free")

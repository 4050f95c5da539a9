import contextlib
from pathlib import Path

import grpc
import pytest

from tests.support.servers import LOOP

POLICIES = {
    "version-1": "",
    "starter": (Path(__file__).parents[2] / "policies" / "starter.yaml")
    .read_text(encoding="utf-8")
    .replace("version: 1\n", ""),
}
ATTACHMENTS = ("channel", "interceptor", "instrument")
WAYS = ["bare", *(f"{policy} {attach}" for policy in POLICIES for attach in ATTACHMENTS)]


class Way:
    """One way to put a policy under a client, or none for the control."""

    def __init__(self, resilience, attach, cleanup):
        self.resilience, self._attach, self._cleanup = resilience, attach, cleanup
        self.needs_the_channel = attach in ("channel", "interceptor")
        if attach == "instrument":
            cleanup.enter_context(resilience.instrument())

    def wrap(self, channel):
        if self._attach == "interceptor":
            return grpc.intercept_channel(channel, self.resilience.client_interceptor())
        return self.resilience.intercept_channel(channel) if self.needs_the_channel else channel

    def channel(self, address):
        return self._cleanup.enter_context(self.wrap(grpc.insecure_channel(address)))

    def aio_channel(self, address):
        """Call it on the event loop."""
        if self._attach == "interceptor":
            channel = grpc.aio.insecure_channel(
                address, interceptors=self.resilience.aio_client_interceptors()
            )
        else:
            channel = self.wrap(grpc.aio.insecure_channel(address))
        self._cleanup.callback(lambda: LOOP.run(channel.close()))
        return channel


@pytest.fixture(params=WAYS)
def way(request, rig):
    policy, _, attach = request.param.partition(" ")
    resilience = rig.policy(POLICIES[policy]) if attach else None
    with contextlib.ExitStack() as cleanup:
        yield Way(resilience, attach, cleanup)
    # A client that went round the channel that it was given would pass every test.
    assert resilience is None or resilience._registry.mechanisms(), "no call went through the library"


@pytest.fixture
def fake(rig):
    """Serves `{method: (shape, request class, function)}` on loopback, and returns the address."""

    def serve(service, **methods):
        handlers = {
            name: getattr(grpc, f"{shape}_rpc_method_handler")(
                function, getattr(kind, "deserialize", None) or kind.FromString, _serialize
            )
            for name, (shape, kind, function) in methods.items()
        }
        generic = grpc.method_handlers_generic_handler(service, handlers)
        return rig.server("sync", {}, setup=lambda server: server.add_generic_rpc_handlers([generic])).address

    return serve


def _serialize(message):
    kind = type(message)
    return kind.serialize(message) if hasattr(kind, "serialize") else message.SerializeToString()

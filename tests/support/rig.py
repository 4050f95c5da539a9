"""Builds a test's servers and clients, and checks at the end that every permit is back."""

import contextlib
import threading
from unittest.mock import Mock

from resilience_grpc import Resilience

from .clients import Client
from .servers import Script, Server, eventually

QUICK = "backoff: {initial: 1ms, max: 2ms}"


def in_flight(resilience):
    registry = resilience._registry
    states = [
        each
        for state in registry.mechanisms().values()
        for each in getattr(state, "mechanisms", lambda state=state: [state])()
    ]
    return sum(abs(getattr(state, "in_flight", 0)) for state in [*states, *registry.replicas(0)])


def mechanism(resilience, name):
    [state] = [state for key, state in resilience._registry.mechanisms().items() if key.mechanism == name]
    return state


def is_idle(resilience):
    return in_flight(resilience) == 0 and resilience._registry.states.replay_memory.used == 0


def mute(resilience):
    """A closed policy's timers still run out, and would write into the log of a later test."""
    resilience._announcer._reporter = resilience._announcer.warn = Mock()


class Rig:
    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        self._policies = []
        self._gates = []

    def policy(self, text="", *, client=None, server=None, **options):
        for side, settings in (("client", client), ("server", server)):
            if settings is not None:
                text += f"\n{side}: {{defaults: {{{settings}}}}}"
        self._policies.append(Resilience.from_yaml("version: 1\n" + text, **options))
        return self._policies[-1]

    def gate(self):
        self._gates.append(threading.Event())
        return self._gates[-1]

    def server(self, runtime, behaviours, resilience=None, **options):
        if isinstance(behaviours, Script):
            behaviours = behaviours.behaviours(runtime)
        elif not isinstance(behaviours, dict):
            behaviours = {"unary_unary": behaviours}
        server = Server(runtime, behaviours, resilience, **options)
        self._cleanup.callback(server.stop)
        return server

    def client(self, runtime, server, *args, **options):
        client = Client(runtime, server.address, *args, **options)
        self._cleanup.callback(client.close)
        return client

    def balanced(self, runtime, addresses, resilience, **options):
        """`addresses` may also be a list of servers."""
        if isinstance(addresses, list):
            addresses = [getattr(each, "address", each) for each in addresses]
        client = Client(runtime, addresses, resilience, "replicas", **options)
        self._cleanup.callback(client.close)
        return client

    def close(self):
        with self._cleanup:
            for gate in self._gates:
                gate.set()
            for resilience in self._policies:
                eventually(lambda resilience=resilience: is_idle(resilience))
                resilience.close()
                mute(resilience)


def members_of_groups(resilience, name):
    """How many callers wait in each open collapsed call or batch."""
    states = [state for key, state in resilience._registry.mechanisms().items() if key.mechanism == name]
    return [len(group.members) for groups in states for group in list(groups._open.values())]


def failures_counted(resilience):
    return mechanism(resilience, "circuit_breaker")._window.marked


def health_probes(channel):
    return list(channel._prober._probes.values())


def tenant_count(registry):
    return sum(
        len(state._entries) for key, state in registry.mechanisms().items() if key.mechanism.endswith(".by")
    )

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import grpc

from resilience_grpc import Resilience

from ..services import SERVICES
from ..serving.service import CHANNEL_OPTIONS
from ..serving.sync import connect
from ..serving.tracing import start_tracing, stop_tracing
from ..stubs import bookstore_pb2 as messages
from ..stubs.bookstore_pb2_grpc import LoyaltyStub
from .process import ServiceProcess
from .proxy import Proxy, open_proxies
from .settings import Settings
from .shopper import Shopper
from .spans import RecentSpans, SpanRecord
from .variant import Variant

_LONGEST_RECOVERY = 15.0
_PAUSE_BETWEEN_TRIES = 0.05


@dataclass(frozen=True)
class Store:
    """A running bookstore: a process for each service, and a shopper in this one."""

    variant: Variant
    services: dict[str, ServiceProcess]
    addresses: dict[str, str]
    shopper: Shopper
    shopper_spans: RecentSpans
    resilience: Resilience  # The shopper's.
    proxies: dict[str, Proxy]

    def kill(self, name: str) -> None:
        """With SIGKILL. Only for a store that was opened with proxies."""
        self.proxies[name].upstream = None  # Its port is about to be anybody's.
        self.services[name].kill()

    def restart(self, name: str) -> None:
        self.proxies[name].upstream = self.services[name].restart()

    def trace(self, trace_id: int) -> list[SpanRecord]:
        """The spans of one trace, from every process."""
        remote = (span for service in self.services.values() for span in service.spans(trace_id))
        return [*self.shopper_spans.of_trace(trace_id), *remote]

    def points_of(self, shopper_id: str, once_at_least: int = 0, patience: float = _LONGEST_RECOVERY) -> int:
        """Asks the loyalty service. Can first wait for points that are still on their way."""
        give_up_at = time.monotonic() + patience
        with grpc.insecure_channel(self.addresses["loyalty"], CHANNEL_OPTIONS) as channel:
            ask, shopper = LoyaltyStub(channel).GetBalance, messages.Shopper(id=shopper_id)
            while True:
                points = ask(shopper, timeout=_LONGEST_RECOVERY, wait_for_ready=True).points
                if points >= once_at_least or time.monotonic() > give_up_at:
                    return points
                time.sleep(_PAUSE_BETWEEN_TRIES)

    def order_until_served(self) -> float:
        """Returns the seconds that it took. After an outage, a breaker stays open for a while."""
        started_at = time.monotonic()
        while not (outcome := self.shopper.place_order()).ok:
            if time.monotonic() - started_at > _LONGEST_RECOVERY:
                raise TimeoutError(f"orders still fail with {outcome.code.name}")
            time.sleep(_PAUSE_BETWEEN_TRIES)
        return time.monotonic() - started_at


@contextmanager
def open_store(
    variant: Variant, quiet: bool = False, proxied: bool = False, witness: str | None = None
) -> Iterator[Store]:
    """`proxied` gives each service an address that outlives its process. See `Settings` for the rest."""
    with ExitStack() as stack:
        data = stack.enter_context(tempfile.TemporaryDirectory(prefix="bookstore-"))
        proxies = stack.enter_context(open_proxies(SERVICES)) if proxied else {}
        tracing, spans = start_tracing("shopper", variant.namespace), RecentSpans()
        if witness is None:
            tracing.add_span_processor(spans)
        resilience = variant.load(tracing)  # First, so that a bad policy is reported once.
        stack.callback(resilience.close)

        services: dict[str, ServiceProcess] = {}

        @stack.callback
        def stop() -> None:
            # All are told before any is waited for, so that their last exports overlap.
            for service in services.values():
                service.ask_to_exit()
            stop_tracing(tracing)
            for service in services.values():
                service.wait_for_exit()

        for name in SERVICES:
            services[name] = ServiceProcess(name)
        addresses: dict[str, str] = {}
        for name, service in services.items():
            database = os.path.join(data, f"{name}.sqlite")
            addresses[name] = service.serve(Settings(variant.policy, addresses, database, quiet, witness))
            if proxied:
                proxies[name].upstream, addresses[name] = addresses[name], proxies[name].address

        storefront = stack.enter_context(connect(addresses["storefront"], resilience, tracing))
        yield Store(variant, services, addresses, Shopper(storefront, tracing), spans, resilience, proxies)

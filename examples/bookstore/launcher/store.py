import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ..services import SERVICES
from ..serving.sync import connect
from ..serving.tracing import start_tracing, stop_tracing
from .process import ServiceProcess
from .shopper import Shopper
from .spans import RecentSpans, SpanRecord
from .variant import Variant

_LONGEST_RECOVERY = 15.0
_PAUSE_BETWEEN_ORDERS = 0.05


@dataclass(frozen=True)
class Store:
    """A running bookstore: a process for each service, and a shopper in this one."""

    variant: Variant
    services: dict[str, ServiceProcess]
    addresses: dict[str, str]
    shopper: Shopper
    shopper_spans: RecentSpans

    def trace(self, trace_id: int) -> list[SpanRecord]:
        """The spans of one trace, from every process."""
        remote = (span for service in self.services.values() for span in service.spans(trace_id))
        return [*self.shopper_spans.of_trace(trace_id), *remote]

    def order_until_served(self) -> float:
        """Returns the seconds that it took. After an outage, a breaker stays open for a while."""
        started_at = time.monotonic()
        while not (outcome := self.shopper.place_order()).ok:
            if time.monotonic() - started_at > _LONGEST_RECOVERY:
                raise TimeoutError(f"orders still fail with {outcome.code.name}")
            time.sleep(_PAUSE_BETWEEN_ORDERS)
        return time.monotonic() - started_at


@contextmanager
def open_store(variant: Variant, quiet: bool = False) -> Iterator[Store]:
    """`quiet` keeps the services from logging about breakers and exports."""
    with ExitStack() as stack:
        tracing, spans = start_tracing("shopper", variant.namespace), RecentSpans()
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
            addresses[name] = service.serve(variant, addresses, quiet)

        storefront = stack.enter_context(connect(addresses["storefront"], resilience, tracing))
        yield Store(variant, services, addresses, Shopper(storefront, tracing), spans)

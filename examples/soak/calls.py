"""The calls that the soak makes. Each follows from the seed and its number."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from ..bookstore.services.catalog import BOOKS
from ..bookstore.stubs.bookstore_pb2 import (
    BookRequest,
    ChargeRequest,
    LabelRequest,
    ListRequest,
    Order,
    PageRequest,
    Shopper,
)

RESUMED = "PrintLabels"  # The method whose streams are resumed.

_TIMEOUTS = (0.02, 0.1, 0.3, 0.3, 1.0, 1.0, 1.0, 1.0)
_GENEROUS_TIMEOUT = 5.0

_BOOK_IDS = (*BOOKS, *BOOKS, *BOOKS, "no-such-book")
_SHOPPERS = 10
_CANCELLED_SHARE = 0.1
_LONGEST_WAIT_TO_CANCEL = 0.03
_TRACED_SHARE = 0.1
_WEB_SHARE = 0.5
_LOOPED_SHARE = 0.2
_CALLS_PER_ORDER_ID = 8  # Close enough together that an order is often repeated while it is still running.


def _book(chance: random.Random, number: int) -> BookRequest:
    return BookRequest(book_id=chance.choice(_BOOK_IDS))


def _books(chance: random.Random, number: int) -> list[BookRequest]:
    return [_book(chance, number) for _ in range(chance.randint(1, 3))]


def _shopper(chance: random.Random, number: int) -> Shopper:
    return Shopper(id=f"shopper-{chance.randrange(_SHOPPERS)}")


def _page(chance: random.Random, number: int) -> PageRequest:
    return PageRequest(book_id=_book(chance, number).book_id, shopper_id=_shopper(chance, number).id)


def _order(chance: random.Random, number: int) -> Order:
    order_id = f"order-{number // _CALLS_PER_ORDER_ID}"
    book_id = random.Random(order_id).choice(_BOOK_IDS)
    return Order(id=order_id, book_id=book_id, quantity=1, shopper_id="regular")


def _charge(chance: random.Random, number: int) -> ChargeRequest:
    return ChargeRequest(order_id=f"charge-{number}", amount_cents=1)


def _everything(chance: random.Random, number: int) -> ListRequest:
    return ListRequest()


def _labels(chance: random.Random, number: int) -> LabelRequest:
    return LabelRequest(after=number, last=number + chance.randint(1, 8))


class Method(NamedTuple):
    service: str
    name: str
    request: Callable[[random.Random, int], Any]  # A list is sent as a stream.
    weight: int
    replies_in_a_stream: bool = False

    @property
    def shape(self) -> str:
        sides = self.request is _books, self.replies_in_a_stream
        return "_".join("stream" if is_stream else "unary" for is_stream in sides)

    @property
    def is_unary(self) -> bool:
        return self.shape == "unary_unary"


METHODS = (
    Method("storefront", "GetPage", _page, 12),
    Method("storefront", "PlaceOrder", _order, 8),
    Method("storefront", "ListBooks", _everything, 2, replies_in_a_stream=True),
    Method("payment", "Charge", _charge, 5),
    Method("recommendations", "Recommend", _shopper, 30),
    Method("inventory", "GetStock", _book, 34),
    Method("inventory", "ListStock", _everything, 3, replies_in_a_stream=True),
    Method("inventory", "PriceBasket", _books, 3),
    Method("inventory", "ScanBooks", _books, 3, replies_in_a_stream=True),
    Method("inventory", RESUMED, _labels, 8, replies_in_a_stream=True),
)
_WEIGHTS = [method.weight for method in METHODS]


class Call(NamedTuple):
    method: Method
    request: Any
    timeout: float
    traceparent: str  # Its trace id follows the request through every service.
    cancel_after: float | None
    as_future: bool  # For a sync caller.
    by_web: bool  # For a sync caller, and a method that the front door offers.
    in_a_loop: bool  # For a unary method that is safe to repeat.

    def start(self, multicallable: Callable[..., Any]) -> Any:
        request = iter(self.request) if isinstance(self.request, list) else self.request
        return multicallable(request, timeout=self.timeout, metadata=(("traceparent", self.traceparent),))

    def gently(self) -> "Call":
        """With plenty of time, and not cancelled."""
        return self._replace(timeout=_GENEROUS_TIMEOUT, cancel_after=None)


def plan_call(seed: int, number: int) -> Call:
    chance = random.Random(f"{seed} {number}")
    [method] = chance.choices(METHODS, _WEIGHTS)
    is_cancelled, is_traced = chance.random() < _CANCELLED_SHARE, chance.random() < _TRACED_SHARE
    return Call(
        method,
        method.request(chance, number),
        chance.choice(_TIMEOUTS),
        f"00-{number + 1:032x}-{1:016x}-{is_traced:02x}",
        chance.uniform(0, _LONGEST_WAIT_TO_CANCEL) if is_cancelled else None,
        as_future=is_cancelled or chance.random() < 0.5,
        by_web=method.service == "storefront" and method.is_unary and chance.random() < _WEB_SHARE,
        in_a_loop=method.is_unary and method.service != "payment" and chance.random() < _LOOPED_SHARE,
    )

from collections.abc import Iterator

import grpc

from resilience_grpc import Resilience, degraded

from ..stubs.bookstore_pb2 import (
    BookRequest,
    Confirmation,
    ListRequest,
    Order,
    Page,
    PageRequest,
    Shopper,
    Stock,
)
from ..stubs.bookstore_pb2_grpc import CheckoutStub, InventoryStub, RecommendationsStub, StorefrontServicer
from .catalog import BESTSELLERS
from .stock_batches import batcher

_PICKS_BY_FALLBACK = {None: Page.PERSONAL, "cache": Page.CACHED, "handler": Page.BESTSELLERS}


class Storefront(StorefrontServicer):
    def __init__(
        self,
        checkout: grpc.Channel,
        inventory: grpc.Channel,
        recommendations: grpc.Channel,
        resilience: Resilience,
    ) -> None:
        self._checkout = CheckoutStub(checkout)
        self._inventory = InventoryStub(inventory)
        self._recommendations = RecommendationsStub(recommendations)
        resilience.batcher("stocks")(batcher(self._inventory))
        resilience.fallback("bestsellers")(lambda shopper, error: BESTSELLERS)

    def GetPage(self, request: PageRequest, context: grpc.ServicerContext) -> Page:
        try:
            stock = self._inventory.GetStock(BookRequest(book_id=request.book_id))
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        try:
            picks, call = self._recommendations.Recommend.with_call(Shopper(id=request.shopper_id))
        except grpc.RpcError:
            return Page(stock=stock)  # The page still sells the book.
        return Page(stock=stock, recommendations=picks.books, picks=_PICKS_BY_FALLBACK.get(degraded(call)))

    def ListBooks(self, request: ListRequest, context: grpc.ServicerContext) -> Iterator[Stock]:
        try:
            yield from self._inventory.ListStock(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def PlaceOrder(self, order: Order, context: grpc.ServicerContext) -> Confirmation:
        try:
            return self._checkout.PlaceOrder(order)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

from collections.abc import AsyncIterator

import grpc

from ..stubs.bookstore_pb2 import BookRequest, BookRequests, ListRequest, Order, Price, Stock, Stocks
from ..stubs.bookstore_pb2_grpc import InventoryServicer
from .catalog import BOOKS
from .recent import Recent

_COPIES_AT_START = 100_000


class Inventory(InventoryServicer):
    def __init__(self) -> None:
        self._shelves = {book.id: Stock(book=book, copies=_COPIES_AT_START) for book in BOOKS.values()}
        self._taken = Recent[int]()

    async def GetStock(self, request: BookRequest, context: grpc.aio.ServicerContext) -> Stock:
        return await self._find(request.book_id, context)

    async def GetStocks(self, batch: BookRequests, context: grpc.aio.ServicerContext) -> Stocks:
        known = self._shelves.keys() & {request.book_id for request in batch.requests}
        return Stocks(by_book_id={book_id: self._shelves[book_id] for book_id in known})

    async def TakeStock(self, order: Order, context: grpc.aio.ServicerContext) -> Stock:
        stock = await self._find(order.book_id, context)
        if order.id not in self._taken:
            self._taken[order.id] = order.quantity
            stock.copies -= order.quantity
        return stock

    async def ListStock(
        self, request: ListRequest, context: grpc.aio.ServicerContext
    ) -> AsyncIterator[Stock]:
        for stock in self._shelves.values():
            yield stock

    async def PriceBasket(
        self, basket: AsyncIterator[BookRequest], context: grpc.aio.ServicerContext
    ) -> Price:
        price = Price()
        async for stock in self.ScanBooks(basket, context):
            price.cents += stock.book.price_cents
        return price

    async def ScanBooks(
        self, requests: AsyncIterator[BookRequest], context: grpc.aio.ServicerContext
    ) -> AsyncIterator[Stock]:
        async for request in requests:
            yield await self._find(request.book_id, context)

    async def _find(self, book_id: str, context: grpc.aio.ServicerContext) -> Stock:
        if book_id not in self._shelves:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such book")
        return self._shelves[book_id]

import grpc

from ..stubs.bookstore_pb2 import BookRequest, Order, Stock
from ..stubs.bookstore_pb2_grpc import InventoryServicer
from .catalog import BOOKS
from .recent_orders import RecentOrders

_COPIES_AT_START = 100_000


class Inventory(InventoryServicer):
    def __init__(self) -> None:
        self._shelves = {book.id: Stock(book=book, copies=_COPIES_AT_START) for book in BOOKS.values()}
        self._taken = RecentOrders[int]()

    async def GetStock(self, request: BookRequest, context: grpc.aio.ServicerContext) -> Stock:
        return await self._find(request.book_id, context)

    async def TakeStock(self, order: Order, context: grpc.aio.ServicerContext) -> Stock:
        stock = await self._find(order.book_id, context)
        if order.id not in self._taken:
            self._taken[order.id] = order.quantity
            stock.copies -= order.quantity
        return stock

    async def _find(self, book_id: str, context: grpc.aio.ServicerContext) -> Stock:
        if book_id not in self._shelves:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such book")
        return self._shelves[book_id]

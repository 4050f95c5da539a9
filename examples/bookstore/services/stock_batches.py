"""Turns several GetStock calls into one GetStocks, for a sync caller and for an aio one."""

from collections.abc import Awaitable, Callable

import grpc

from ..stubs.bookstore_pb2 import BookRequest, BookRequests, Stock, Stocks
from ..stubs.bookstore_pb2_grpc import InventoryStub

Answers = list[Stock | grpc.StatusCode]


def batcher(inventory: InventoryStub) -> Callable[[list[BookRequest]], Answers]:
    def get_stocks(requests: list[BookRequest]) -> Answers:
        return _answers(requests, inventory.GetStocks(BookRequests(requests=requests)))

    return get_stocks


def aio_batcher(inventory: InventoryStub) -> Callable[[list[BookRequest]], Awaitable[Answers]]:
    async def get_stocks(requests: list[BookRequest]) -> Answers:
        return _answers(requests, await inventory.GetStocks(BookRequests(requests=requests)))

    return get_stocks


def _answers(requests: list[BookRequest], stocks: Stocks) -> Answers:
    return [stocks.by_book_id.get(request.book_id, grpc.StatusCode.NOT_FOUND) for request in requests]

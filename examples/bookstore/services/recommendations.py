import random

import grpc

from ..stubs.bookstore_pb2 import BookRequest, Books
from ..stubs.bookstore_pb2_grpc import RecommendationsServicer
from .catalog import BOOKS

_BOOKS_PER_PAGE = 3


class Recommendations(RecommendationsServicer):
    async def Recommend(self, request: BookRequest, context: grpc.aio.ServicerContext) -> Books:
        others = [book for book in BOOKS.values() if book.id != request.book_id]
        return Books(books=random.sample(others, _BOOKS_PER_PAGE))

import random

import grpc

from ..stubs.bookstore_pb2 import Books, Shopper
from ..stubs.bookstore_pb2_grpc import RecommendationsServicer
from .catalog import BOOKS

_BOOKS_PER_PAGE = 3


class Recommendations(RecommendationsServicer):
    async def Recommend(self, shopper: Shopper, context: grpc.aio.ServicerContext) -> Books:
        taste = random.Random(shopper.id)
        return Books(books=taste.sample(list(BOOKS.values()), _BOOKS_PER_PAGE))

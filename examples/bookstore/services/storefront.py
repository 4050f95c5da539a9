import grpc

from ..stubs.bookstore_pb2 import Book, BookRequest, Confirmation, Order, Page
from ..stubs.bookstore_pb2_grpc import CheckoutStub, InventoryStub, RecommendationsStub, StorefrontServicer


class Storefront(StorefrontServicer):
    def __init__(
        self, checkout: grpc.Channel, inventory: grpc.Channel, recommendations: grpc.Channel
    ) -> None:
        self._checkout = CheckoutStub(checkout)
        self._inventory = InventoryStub(inventory)
        self._recommendations = RecommendationsStub(recommendations)

    def GetPage(self, request: BookRequest, context: grpc.ServicerContext) -> Page:
        try:
            stock = self._inventory.GetStock(request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        return Page(stock=stock, recommendations=self._recommend(request))

    def PlaceOrder(self, order: Order, context: grpc.ServicerContext) -> Confirmation:
        try:
            return self._checkout.PlaceOrder(order)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _recommend(self, request: BookRequest) -> list[Book]:
        try:
            return list(self._recommendations.Recommend(request).books)
        except grpc.RpcError:
            return []  # The page still sells the book.

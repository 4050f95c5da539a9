import grpc

from resilience_grpc import Rejected, Resilience

from ..stubs.bookstore_pb2 import Award, BookRequest, ChargeRequest, Confirmation, Order
from ..stubs.bookstore_pb2_grpc import CheckoutServicer, InventoryStub, LoyaltyStub, PaymentStub
from .database import open_database
from .outbox import Outbox
from .receipts import Receipts
from .stock_batches import aio_batcher

_LONGEST_ID = 64
CENTS_PER_POINT = 100


class Checkout(CheckoutServicer):
    def __init__(
        self,
        inventory: grpc.aio.Channel,
        payment: grpc.aio.Channel,
        loyalty: grpc.aio.Channel,
        resilience: Resilience,
        database: str,
    ) -> None:
        self._inventory = InventoryStub(inventory)
        self._payment = PaymentStub(payment)
        self._loyalty = LoyaltyStub(loyalty)
        tables = open_database(database)
        self._receipts, self._outbox = Receipts(tables), Outbox(tables)
        resilience.batcher("stocks")(aio_batcher(self._inventory))
        resilience.fallback("outbox")(self._outbox.keep)

    async def PlaceOrder(self, order: Order, context: grpc.aio.ServicerContext) -> Confirmation:
        if not (order.id and order.quantity) or max(len(order.id), len(order.shopper_id)) > _LONGEST_ID:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"An order needs a quantity and an id, and ids have at most {_LONGEST_ID} characters",
            )
        try:
            stock = await self._inventory.GetStock(BookRequest(book_id=order.book_id))
            if order.id not in self._receipts:
                if stock.copies < order.quantity:
                    await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "There are not enough copies")
                await self._charge(order.id, stock.book.price_cents * order.quantity)
            if (receipt := self._receipts[order.id]) is None:
                await context.abort(grpc.StatusCode.ABORTED, "This order's payment is not confirmed")
            await self._inventory.TakeStock(order)
            points = receipt.amount_cents // CENTS_PER_POINT
            await self._loyalty.AddPoints(
                Award(order_id=order.id, shopper_id=order.shopper_id, points=points)
            )
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details() or "")
        return Confirmation(order_id=order.id, receipt=receipt)

    async def replay_points(self) -> None:
        await self._outbox.replay_for_ever(self._loyalty)

    async def _charge(self, order_id: str, amount_cents: int) -> None:
        self._receipts[order_id] = None
        request = ChargeRequest(order_id=order_id, amount_cents=amount_cents)
        try:
            self._receipts[order_id] = await self._payment.Charge(request)
        except Rejected:
            del self._receipts[order_id]  # The charge was never sent, so a repeat of the order may send it.
            raise

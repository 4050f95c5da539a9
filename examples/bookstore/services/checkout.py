import grpc

from resilience_grpc import Rejected

from ..stubs.bookstore_pb2 import BookRequest, ChargeRequest, Confirmation, Order, Receipt
from ..stubs.bookstore_pb2_grpc import CheckoutServicer, InventoryStub, PaymentStub
from .recent_orders import RecentOrders

_LONGEST_ORDER_ID = 64


class Checkout(CheckoutServicer):
    def __init__(self, inventory: grpc.aio.Channel, payment: grpc.aio.Channel) -> None:
        self._inventory = InventoryStub(inventory)
        self._payment = PaymentStub(payment)
        # None stands for a charge that was sent and has brought no receipt.
        self._receipts = RecentOrders[Receipt | None]()

    async def PlaceOrder(self, order: Order, context: grpc.aio.ServicerContext) -> Confirmation:
        if not 0 < len(order.id) <= _LONGEST_ORDER_ID or not order.quantity:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"An order needs a quantity, and an id of at most {_LONGEST_ORDER_ID} characters",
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
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details() or "")
        return Confirmation(order_id=order.id, receipt=receipt)

    async def _charge(self, order_id: str, amount_cents: int) -> None:
        self._receipts[order_id] = None
        try:
            self._receipts[order_id] = await self._payment.Charge(ChargeRequest(amount_cents=amount_cents))
        except Rejected:
            del self._receipts[order_id]  # The charge was never sent, so a repeat of the order may send it.
            raise

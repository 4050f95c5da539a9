import uuid

import grpc

from ..stubs.bookstore_pb2 import ChargeRequest, Receipt
from ..stubs.bookstore_pb2_grpc import PaymentServicer


class Payment(PaymentServicer):
    def Charge(self, request: ChargeRequest, context: grpc.ServicerContext) -> Receipt:
        if request.amount_cents <= 0:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The amount must be above zero")
        return Receipt(id=str(uuid.uuid4()), amount_cents=request.amount_cents)

import grpc

from ..stubs.bookstore_pb2 import Accepted, Award, Balance, Shopper
from ..stubs.bookstore_pb2_grpc import LoyaltyServicer
from .recent import Recent


class Loyalty(LoyaltyServicer):
    def __init__(self) -> None:
        self._awarded = Recent[int]()
        self._balances = Recent[int]()

    async def AddPoints(self, award: Award, context: grpc.aio.ServicerContext) -> Accepted:
        if award.order_id not in self._awarded:
            self._awarded[award.order_id] = award.points
            self._balances[award.shopper_id] = self._balances.get(award.shopper_id, 0) + award.points
        return Accepted()

    async def GetBalance(self, shopper: Shopper, context: grpc.aio.ServicerContext) -> Balance:
        return Balance(points=self._balances.get(shopper.id, 0))

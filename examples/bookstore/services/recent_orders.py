from collections import OrderedDict
from typing import TypeVar

_CAPACITY = 10_000

_V = TypeVar("_V")


class RecentOrders(OrderedDict[str, _V]):
    """What is known of the latest orders, by id. It stands where a real store has a database table."""

    def __setitem__(self, order_id: str, value: _V) -> None:
        super().__setitem__(order_id, value)
        if len(self) > _CAPACITY:
            self.popitem(last=False)

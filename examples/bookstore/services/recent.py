from collections import OrderedDict
from typing import TypeVar

CAPACITY = 10_000

_V = TypeVar("_V")


class Recent(OrderedDict[str, _V]):
    """What is known of the latest orders or shoppers, by id. A real store has a database table here."""

    def __setitem__(self, key: str, value: _V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > CAPACITY:
            self.popitem(last=False)

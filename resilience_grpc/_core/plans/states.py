"""The state that plans share, which outlives any one policy."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from ..._mechanisms.byte_pool import BytePool
from ..._mechanisms.response_cache import ResponseCache
from ..._mechanisms.statistics import Statistics, Totals
from ..._policy.schema import Client
from ..messages import Frozen
from .plans import ClientPlan, ServerPlan

MAX_SERIES = 1000
OTHER = "_OTHER"

_T = TypeVar("_T")


class StateKey(NamedTuple):
    side: str
    mechanism: str
    target: str | None
    name: str  # A service, or service/method.
    backend: Hashable = None  # See `Route`.


class Series(NamedTuple):
    """The labels of a method's metrics."""

    side: str
    target: str | None
    method: str


class States:
    """A mechanism lasts as long as some plan uses it. Not thread-safe."""

    def __init__(self, settings: Client) -> None:
        self.mechanisms: weakref.WeakValueDictionary[StateKey, Any] = weakref.WeakValueDictionary()
        self.totals: dict[Series, Totals] = {}
        self.replay_memory = BytePool(settings.replay_memory)
        self.cache: ResponseCache[Frozen] = ResponseCache(settings.cache)

    def configure(self, settings: Client) -> None:
        self.replay_memory.capacity = settings.replay_memory
        self.cache.configure(settings.cache)

    def keep_only(self, plans: list[ClientPlan | ServerPlan]) -> None:
        """An idle stub still holds its old plan, whose state must not come back with a later policy."""
        used = {id(each) for plan in plans for each in (*vars(plan).values(), *plan.tenant_tables.values())}
        for key, state in list(self.mechanisms.items()):
            # A health check is in use from the making of a stub, before there is any plan.
            if id(state) not in used and key.mechanism != "health_check":
                del self.mechanisms[key]

    def get(self, key: StateKey, create: Callable[[], _T]) -> _T:
        state: _T | None = self.mechanisms.get(key)
        if state is None:
            state = self.mechanisms[key] = create()
        return state

    def configured(self, key: StateKey, create: Callable[..., _T], settings: Any, *arguments: Any) -> _T:
        if (state := self.mechanisms.get(key)) is not None:
            state.configure(settings)
        return self.get(key, lambda: create(settings, *arguments))

    def statistics(self, series: Series) -> Statistics:
        key = StateKey(series.side, "statistics", series.target, series.method)
        if series not in self.totals and len(self.totals) >= MAX_SERIES:
            series = Series(series.side, None, OTHER)
        return self.get(key, lambda: Statistics(self.totals.setdefault(series, Totals())))

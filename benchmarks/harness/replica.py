"""A bare replica, which the experiment can break and mend, and which notes each attempt that reaches it."""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc

from resilience_grpc import Resilience

from .services import Behaviour, WithHealth

WORK = 0.05
_JITTER = 0.1


class Condition(NamedTuple):
    seconds: float = WORK
    code: grpc.StatusCode = grpc.StatusCode.INTERNAL
    failing: float = 0.0  # The share of calls that get `code`, at once.


# By the replica's number, in the process that runs it.
_conditions: dict[int, Condition] = {}
_arrivals: dict[int, list[float]] = {}


def change(numbers: Sequence[int], conditions: Sequence[Condition]) -> None:
    _conditions.update(zip(numbers, conditions, strict=True))


def arrivals(numbers: Sequence[int]) -> list[list[float]]:
    """The times are those of `time.monotonic`, which all processes share."""
    return [_arrivals[number] for number in numbers]


@dataclass(frozen=True, kw_only=True)
class Replica(WithHealth):
    """An aio server. It reports SERVING whatever its condition."""

    number: int
    slots: int | None = None

    def _behaviours(self, resilience: Resilience | None, cleanup: AsyncExitStack) -> tuple[Behaviour, ...]:
        slots = asyncio.Semaphore(self.slots) if self.slots else nullcontext()
        chance = random.Random(self.number)
        _conditions[self.number], _arrivals[self.number] = Condition(), []

        async def work(request: bytes, context: Any) -> bytes:
            _arrivals[self.number].append(time.monotonic())
            condition = _conditions[self.number]
            if chance.random() < condition.failing:
                await context.abort(condition.code, "broken")
            async with slots:
                await asyncio.sleep(condition.seconds * chance.uniform(1 - _JITTER, 1 + _JITTER))
            return request

        return work, work

"""Loyalty points that could not be sent, kept on disk until they can.

A row goes only once the service has accepted it, so a crash loses none. A crash just before that sends the
row again, and the service knows the repeat by its order id.
"""

import asyncio
import contextlib
import sqlite3

import grpc

from resilience_grpc import degraded

from ..stubs.bookstore_pb2 import Accepted, Award
from ..stubs.bookstore_pb2_grpc import LoyaltyStub
from .recent import CAPACITY

_PAUSE_SECONDS = 0.25


class OutboxFull(Exception):
    pass


class Outbox:
    def __init__(self, database: sqlite3.Connection, capacity: int = CAPACITY) -> None:
        self._run, self._capacity = database.execute, capacity
        self._run("CREATE TABLE IF NOT EXISTS outbox (order_id TEXT PRIMARY KEY, award BLOB NOT NULL)")

    async def keep(self, award: Award, error: grpc.RpcError) -> Accepted:
        """The fallback of AddPoints. If it raises, the caller gets `error`."""
        [waiting] = self._run("SELECT count(*) FROM outbox").fetchone()
        if waiting >= self._capacity:
            raise OutboxFull(f"{waiting} awards are waiting")
        self._run("INSERT OR IGNORE INTO outbox VALUES (?, ?)", [award.order_id, award.SerializeToString()])
        return Accepted()

    async def replay_for_ever(self, loyalty: LoyaltyStub) -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            with contextlib.suppress(grpc.RpcError):
                await self._replay(loyalty)

    async def _replay(self, loyalty: LoyaltyStub) -> None:
        while oldest := self._run("SELECT award FROM outbox ORDER BY rowid LIMIT 1").fetchone():
            award = Award.FromString(oldest[0])
            call = loyalty.AddPoints(award)
            await call
            if degraded(call):
                return  # It was `keep` that answered, so the service is still away.
            self._run("DELETE FROM outbox WHERE order_id = ?", [award.order_id])

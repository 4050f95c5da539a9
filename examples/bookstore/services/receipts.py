import sqlite3

from ..stubs.bookstore_pb2 import Receipt
from .recent import CAPACITY


class Receipts:
    """Of the latest orders, by id. None stands for a charge that was sent and has brought no receipt.

    They are on disk, or a checkout that crashed would charge a repeated order again.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._run("CREATE TABLE IF NOT EXISTS receipts (order_id TEXT PRIMARY KEY, receipt BLOB)")

    def __contains__(self, order_id: str) -> bool:
        return self._run("SELECT 1 FROM receipts WHERE order_id = ?", [order_id]).fetchone() is not None

    def __getitem__(self, order_id: str) -> Receipt | None:
        [receipt] = self._run("SELECT receipt FROM receipts WHERE order_id = ?", [order_id]).fetchone()
        return None if receipt is None else Receipt.FromString(receipt)

    def __setitem__(self, order_id: str, receipt: Receipt | None) -> None:
        stored = None if receipt is None else receipt.SerializeToString()
        newest = self._run("REPLACE INTO receipts VALUES (?, ?)", [order_id, stored]).lastrowid
        self._run("DELETE FROM receipts WHERE rowid <= ? - ?", [newest, CAPACITY])

    def __delitem__(self, order_id: str) -> None:
        self._run("DELETE FROM receipts WHERE order_id = ?", [order_id])

import sqlite3

from .recent import CAPACITY

# One statement records a sale, so no replica holds the lock for longer than that takes.
_TABLES = f"""
CREATE TABLE IF NOT EXISTS sales (order_id TEXT PRIMARY KEY, book_id TEXT NOT NULL, copies INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS sold (book_id TEXT PRIMARY KEY, copies INTEGER NOT NULL);
CREATE TRIGGER IF NOT EXISTS count_sale AFTER INSERT ON sales BEGIN
    INSERT INTO sold VALUES (NEW.book_id, NEW.copies)
        ON CONFLICT (book_id) DO UPDATE SET copies = copies + NEW.copies;
    DELETE FROM sales WHERE rowid <= NEW.rowid - {CAPACITY};
END;
PRAGMA busy_timeout = 100;
"""


class Sales:
    """The copies sold of each book, and the latest orders. Inventory's replicas share them on disk."""

    def __init__(self, database: sqlite3.Connection) -> None:
        database.executescript(_TABLES)
        self._run = database.execute

    def record(self, order_id: str, book_id: str, copies: int) -> None:
        """A repeat of an order changes nothing."""
        self._run("INSERT INTO sales VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [order_id, book_id, copies])

    def sold(self) -> dict[str, int]:
        return dict(self._run("SELECT book_id, copies FROM sold"))

import sqlite3


def open_database(path: str) -> sqlite3.Connection:
    """Each statement is a transaction of its own, and outlives the process once it has returned."""
    database = sqlite3.connect(path, isolation_level=None)
    # A write then seldom waits for the disk, so an event loop can afford it. To outlive a power cut too,
    # use FULL, on a thread.
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
    return database

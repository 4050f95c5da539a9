"""The client for threads. Each file has a counterpart in `aio`, unless only threads need it."""

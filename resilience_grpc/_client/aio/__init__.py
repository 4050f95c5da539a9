"""The client for asyncio. Each file has a counterpart in `sync`, unless only asyncio needs it."""

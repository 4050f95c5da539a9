"""What the side-by-side experiments share: servers, callers, rounds and statistics."""

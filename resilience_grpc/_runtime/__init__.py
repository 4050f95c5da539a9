"""Real clocks: how threads and event loops wait."""

"""What the experiments share: servers, callers, rounds, statistics and tables."""

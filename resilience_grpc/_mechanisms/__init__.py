"""One small class a file. Each is thread-safe unless it says otherwise, and is told the time."""

"""One inbound call: its admission, and what its reply tells the caller."""

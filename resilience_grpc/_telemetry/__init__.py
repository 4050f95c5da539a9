"""Where decisions become spans and log lines."""

"""The scenario file, and the system that it describes."""

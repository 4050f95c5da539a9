"""Applications that use the library."""

"""Scenarios: planned by arithmetic, or run on a virtual clock."""

"""Measurements on loopback. `python -m benchmarks --help` lists them; see docs/benchmarks.md."""

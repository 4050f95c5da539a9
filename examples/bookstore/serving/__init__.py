"""Puts a service on a port, with its policy, tracing, health checks and reflection."""

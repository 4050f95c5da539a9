"""Channels with a connection to each replica. They resolve and connect; the core picks."""

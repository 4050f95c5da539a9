"""The command line, run in this process. Importing this loads no subcommand."""

from resilience_grpc._cli.main import main

__all__ = ["main", "show_progress_at_once"]


def show_progress_at_once(monkeypatch):
    monkeypatch.setattr("resilience_grpc._cli.simulate._QUIET_SECONDS", 0)

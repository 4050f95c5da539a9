from typing import NamedTuple

import pytest

from tests.support.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run_in_folder(tmp_path, monkeypatch, capsys):
    """Runs a command among the given files, which are text or bytes."""
    monkeypatch.chdir(tmp_path)

    def run(command, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(command.split())
        return Run(status, *capsys.readouterr())

    return run

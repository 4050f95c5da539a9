import importlib.metadata
import os
import subprocess
import sys

import pytest

# Short, so that it is still in the buffer when the command ends; and longer than the buffer.
OUTPUTS = pytest.mark.parametrize("arguments", [["check", "missing.yaml"], ["schema"]])


def run_into(output, arguments):
    command = [sys.executable, "-m", "resilience_grpc", *arguments]
    result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=False)
    return result.returncode, result.stderr


@OUTPUTS
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_gets_one_line(arguments):
    with open("/dev/full", "wb") as full:
        status, errors = run_into(full, arguments)
    [line] = errors.splitlines()
    assert status == 2 and "No space left" in line


@OUTPUTS
def test_a_reader_that_has_gone_ends_the_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert run_into(pipe, arguments) == (141, "")


def test_a_closed_output_gets_a_message(run_in_folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        result = run_in_folder("schema")
    assert (result.status, result.err) == (2, "resilience-grpc: standard output is closed\n")


def test_a_path_that_the_system_refuses_gets_a_message(run_in_folder):
    result = run_in_folder(f"check p.yaml --proto {'x' * 300}", {"p.yaml": "version: 1"})
    assert result.status == 2 and "x" * 300 in result.err


def test_a_copy_that_is_not_installed_runs(run_in_folder, monkeypatch, capsys):
    monkeypatch.setattr(importlib.metadata.Distribution, "discover", lambda **context: iter(()))
    assert run_in_folder("check p.yaml", {"p.yaml": "version: 1"}).status == 0
    with pytest.raises(SystemExit, match="0"):
        run_in_folder("--version")
    assert "not installed" in capsys.readouterr().out

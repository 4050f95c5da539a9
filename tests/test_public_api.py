"""Programs and files written for one release must work with every later one.

So a line of public_api.txt is never changed or removed, except to add an optional parameter. To record
additions: python -m tests.test_public_api > tests/public_api.txt
"""

import subprocess
import sys
from pathlib import Path

from tests.support.public_api import public_api


def test_the_public_api_is_as_recorded():
    recorded = set(Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines())
    present = set(public_api())
    assert recorded - present == set(), "removed or changed"
    assert present - recorded == set(), "added, and not yet recorded"


def test_importing_the_library_loads_nothing_of_its_tools():
    program = "import sys, resilience_grpc; print(*(name.partition('.')[0] for name in sys.modules))"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    # grpcio itself imports grpc_tools wherever that is installed.
    assert "grpc" in loaded and not {"matplotlib", "rich", "starlette", "uvicorn"} & set(loaded.split())


if __name__ == "__main__":
    print(*public_api(), sep="\n")

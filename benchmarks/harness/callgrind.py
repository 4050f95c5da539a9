"""A host whose instructions are counted, by valgrind. A busy machine does not change the count."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from .host import Host, obey_parent

# Callgrind writes out its count, and starts again, whenever this C function is called. Nothing else calls it.
_MARKER = os.getppid


class CountedHost(Host):
    def __init__(self, pipe: Connection, folder: Path) -> None:
        super().__init__(pipe)
        self._folder = folder

    def take_count(self) -> int:
        """The instructions of all its threads since it was last asked, without the kernel's."""
        self.run(_MARKER)
        [dump] = self._folder.glob("count.*")
        [total] = re.findall(rb"^totals: (\d+)", dump.read_bytes(), re.MULTILINE)
        dump.unlink()
        return int(total)


@contextmanager
def counted_host() -> Iterator[CountedHost]:
    ours, theirs = multiprocessing.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--fair-sched=yes"),
            *(f"--dump-before={_MARKER.__name__}", f"--callgrind-out-file={folder}/count"),
            *(sys.executable, "-m", __name__, str(theirs.fileno())),
        ]
        environment = {**os.environ, "PYTHONHASHSEED": "0"}
        root = Path(__file__).parents[2]
        with subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, cwd=root) as process:
            theirs.close()
            try:
                ours.recv()
                yield CountedHost(ours, Path(folder))
            finally:
                process.kill()


if __name__ == "__main__":
    obey_parent(Connection(int(sys.argv[1])))

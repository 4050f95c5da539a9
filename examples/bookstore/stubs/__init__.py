"""The modules generated from protos/bookstore.proto, rebuilt on import when missing or stale."""

import os
import tempfile
from pathlib import Path

import grpc_tools

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE.parents[__name__.count(".")]  # The folder from which the application is imported.
_PACKAGE = _HERE.relative_to(_ROOT).as_posix()
_PROTO = _ROOT / "protos" / "bookstore.proto"
_OUTPUTS = ("bookstore_pb2.py", "bookstore_pb2.pyi", "bookstore_pb2_grpc.py")


def _is_stale() -> bool:
    # The compiler is an input too, since its output is tied to the version of the runtime.
    changed_at = max(_PROTO.stat().st_mtime, Path(grpc_tools.__file__).stat().st_mtime)
    outputs = [_HERE / name for name in _OUTPUTS]
    if any(not output.exists() or output.stat().st_mtime < changed_at for output in outputs):
        return True
    return f"from {__name__} import" not in outputs[-1].read_text()  # The package has been moved.


def _build() -> None:
    from grpc_tools import protoc

    # Built aside and moved in, so that a process starting meanwhile never imports half a file.
    with tempfile.TemporaryDirectory(dir=_HERE) as scratch:
        arguments = [
            "protoc",
            f"--proto_path={_PACKAGE}={_PROTO.parent}",  # Makes the generated imports name this package.
            *(f"--{kind}_out={scratch}" for kind in ("python", "pyi", "grpc_python")),
            f"{_PACKAGE}/{_PROTO.name}",
        ]
        if protoc.main(arguments) != 0:
            raise ImportError(f"protoc could not compile {_PROTO}")
        for name in _OUTPUTS:
            os.replace(Path(scratch, _PACKAGE, name), _HERE / name)


if _is_stale():
    _build()

import grpc
import pytest


def skip_before_grpcio(minor, reason):
    if int(grpc.__version__.split(".")[1]) < minor:
        pytest.skip(f"before 1.{minor}, grpcio {reason}")

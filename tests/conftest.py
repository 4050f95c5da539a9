import os

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Or every server that stops is announced.

import pytest
from hypothesis import settings

from tests.support.rig import Rig

# These need an environment of their own, which `make test-clients` gives them.
collect_ignore = ["clients"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()


@pytest.fixture(params=["sync", "aio"])
def runtime(request):
    return request.param

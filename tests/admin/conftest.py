from contextlib import ExitStack
from functools import partial

import pytest

from resilience_grpc._admin.client import AdminClient
from tests.admin.support import Application


@pytest.fixture
def application(rig):
    return partial(Application, rig)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda address: stack.enter_context(AdminClient(address))

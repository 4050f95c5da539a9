from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.admin import AdminClient, Application


@pytest.fixture
def application(rig):
    return partial(Application, rig)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda address: stack.enter_context(AdminClient(address))

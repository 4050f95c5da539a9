from contextlib import ExitStack

import pytest

from resilience_grpc._admin.client import AdminClient
from tests.admin.support import Application


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def application(rig, cleanup):
    def start(*args, **options):
        application = Application(rig, *args, **options)
        cleanup.enter_context(application.admin)
        return application

    return start


@pytest.fixture
def connect(cleanup):
    return lambda address: cleanup.enter_context(AdminClient(address))

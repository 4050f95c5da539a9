from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.admin.browser import CHROMIUM, chromium
from tests.support.admin import AdminClient, Application
from tests.support.cli import main
from tests.support.servers import PATIENCE

# These take minutes, and .ci/check-monitoring runs them.
collect_ignore = ["slow"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
    assert errors == []


@pytest.fixture
def application(rig):
    return partial(Application, rig)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda address: stack.enter_context(AdminClient(address))


@pytest.fixture
def command(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stopped:
            status = stopped.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run

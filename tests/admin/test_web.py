import http.client
import json
import re
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.dashboard import running_dashboard
from tests.support.servers import PATIENCE, eventually


def fetch(url, path="/", verb="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
        connection.request(verb, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


@pytest.fixture(scope="module")
def url():
    with running_dashboard(host_names=["Ops.Example"]) as dashboard:
        yield dashboard.url


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:80", "ops.example"])
def test_its_own_names_are_answered_on_any_port(url, host):
    assert fetch(url, "/state", Host=host)[0] == 200


@pytest.mark.parametrize("host", ["evil.example", "127.0.0.1.evil.example", "localhost:1@evil.example", ""])
def test_a_name_that_could_be_rebound_is_refused(url, host):
    assert [fetch(url, path, Host=host)[0] for path in ("/", "/state")] == [421, 421]


def test_it_only_reads_and_serves_only_its_own_files(url):
    assert [fetch(url, "/state", verb)[0] for verb in ("POST", "PUT", "DELETE")] == [405] * 3
    assert [fetch(url, path)[0] for path in ("/../server.py", "/server.py")] == [404, 404]
    assert fetch(url, "/state?filter=" + "x" * 201)[0] == 400


def test_everything_that_the_page_needs_comes_from_here_under_a_strict_policy(url):
    wanted, seen = [""], set()
    while wanted:
        status, headers, body = fetch(url, "/" + (name := wanted.pop()))
        assert status == 200, name
        assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        seen.add(name)
        wanted += set(re.findall(r'(?:src=|href=|from )"(?:\./)?([^"]+)"', body)) - seen
    assert {"dashboard.css", "page.js", "text.js"} < seen


def test_a_process_that_disappears_goes_stale_and_is_reconnected(application):
    app = application()
    app.client.call()
    with running_dashboard(app.address) as dashboard:

        def shows(status, condition):
            state = json.loads(fetch(dashboard.url, "/state")[2])
            return state["processes"][0]["status"] == status and condition in state["conditions"]

        eventually(lambda: shows("live", "healthy") or shows("live", "idle"))
        app.admin.stop()
        eventually(lambda: shows("disconnected", "stale"))
        app.trip()
        with app.resilience.serve_admin(app.admin.port):
            eventually(lambda: shows("live", "open"))

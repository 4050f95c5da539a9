"""Too slow for `make test`."""

import gc
import sys

import pytest

from tests.support.web import wsgi_environ


@pytest.mark.timeout(600)
def test_a_million_paths_and_tenants_leave_memory_flat(rig):
    resilience = rig.policy(
        'server:\n  routes: {"GET /books/*": {timeout: 1s}}\n  load_shedding: {}\n'
        "  defaults: {rate_limit: {per_second: 1000000, by: x-tenant}}"
    )

    def app(environ, start_response):
        start_response("200 OK", [])
        return []

    def blocks_after(numbers):
        for number in numbers:
            path = f"/books/{number}" if number % 2 else f"/{number}"
            site(wsgi_environ(path, headers={"x-tenant": str(number)}), lambda *head: None)
        gc.collect()
        return sys.getallocatedblocks()

    site = resilience.wsgi(app)
    early, late = blocks_after(range(100_000)), blocks_after(range(100_000, 1_000_000))
    assert late - early < 20_000

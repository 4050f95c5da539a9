"""State for each value of a metadata key."""

import pytest
from grpc import StatusCode

from tests.support.core import State, tenants
from tests.support.rig import tenant_count
from tests.support.virtual import Node, answering, client, hanging

OK, INTERNAL = StatusCode.OK, StatusCode.INTERNAL
BY = "by: x-tenant"
SETTINGS = {
    "rate_limit": (f"rate_limit: {{per_second: 0.01, burst: 2, {BY}}}", answering(OK)),
    "concurrency_limit": (f"concurrency: {{limit: 2, {BY}}}", hanging),
    "circuit_open": (
        f"circuit_breaker: {{consecutive_failures: 2, open_for: 10m, {BY}}}",
        answering(INTERNAL),
    ),
}


def refused(node, tenant, serve=None):
    call = node.start(serve or answering(OK), metadata=tenant and [("x-tenant", tenant)])
    node.clock.run(0.001)
    return call.finished and call.refused


@pytest.mark.parametrize("reason", SETTINGS)
def test_a_noisy_tenant_is_refused_alone_and_a_flood_of_new_keys_does_not_free_it(reason, monkeypatch):
    monkeypatch.setattr(tenants, "MAX_TENANTS", 20)
    settings, serve = SETTINGS[reason]
    node = client(settings)
    assert [refused(node, "noisy", serve) for _ in range(3)] == [None, None, reason]
    assert not any(refused(node, tenant) for tenant in ["quiet", None, *map(str, range(500))])
    assert refused(node, "noisy") == reason and tenant_count(node.registry) <= 20
    assert "noisy" not in repr((node.records, node.transitions, node.warnings))


def test_newcomers_share_one_entry_while_the_table_is_full_of_active_tenants(monkeypatch):
    monkeypatch.setattr(tenants, "MAX_TENANTS", 2)
    node = client(f"rate_limit: {{per_second: 0.1, burst: 2, {BY}}}")
    assert not any(refused(node, tenant) for tenant in "aabb")
    assert [refused(node, tenant) for tenant in "cde"] == [None, None, "rate_limit"]
    assert refused(node, None) is None
    node.clock.run(61)
    assert not any(refused(node, tenant) for tenant in "ccdd")


def test_an_operators_choice_holds_for_every_tenant():
    node = client(f"circuit_breaker: {{{BY}}}")
    assert refused(node, "a") is None
    node.registry.force_breaker("test.Echo/Say", None, State.OPEN, node.clock.now())
    assert refused(node, "a") == "circuit_open"


@pytest.mark.parametrize("reason", ["rate_limit", "concurrency_limit"])
def test_a_server_keeps_its_tenants_apart(reason):
    node = Node(f"server: {{defaults: {{{SETTINGS[reason][0]}}}}}")
    refusals = [node.receive([("x-tenant", tenant)]).admission.refusal for tenant in "aaab"]
    assert [each and each.reason for each in refusals] == [None, None, reason, None]

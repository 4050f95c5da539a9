"""What the two kinds of middleware have in common."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from resilience_grpc import Resilience, remaining_time
from tests.support.plans import registry_of
from tests.support.rig import QUICK, in_flight, mechanism
from tests.support.servers import PATIENCE, Script, eventually, unavailable
from tests.support.web import Site, wsgi_environ

TRUSTED = ("x-resilience", "x-envoy-attempt-count", "x-envoy-expected-rq-timeout-ms", "x-request-start")


@pytest.fixture(params=["asgi", "wsgi"])
def kind(request):
    return request.param


def routes(rig, text, more=""):
    return rig.policy(f"server:\n  routes: {{{text}}}\n  {more}")


def time_given(kind, resilience, *args, **kwargs):
    seen = []
    assert Site(kind, resilience, lambda: seen.append(remaining_time())).get(*args, **kwargs).status == 200
    return seen[0]


@pytest.mark.parametrize("status", [200, 404, 500])
def test_with_nothing_wrong_the_response_is_the_applications_own(rig, kind, status):
    limits = "timeout: 1m, concurrency: {limit: 1}, rate_limit: {per_second: 1000}"
    resilience = routes(rig, f'"GET /": {{{limits}}}', "load_shedding: {}")
    ours, bare = Site(kind, resilience, lambda: status), Site(kind, None, lambda: status)
    assert [ours.get() for _ in range(3)] == [bare.get()] * 3


@pytest.mark.parametrize("pattern", ["/shop/books", "/books", "/shop/*", "/other"])
def test_a_mounted_application_that_is_wrapped_too_passes_each_limit_once(rig, kind, pattern):
    limits = "{concurrency: {limit: 1}, rate_limit: {per_second: 0.001, burst: 2}}"
    resilience = routes(rig, f'"{pattern}": {limits}', "load_shedding: {limit: 1}")
    site = Site(kind, resilience).mount("/shop", resilience)
    third = 200 if pattern == "/other" else 429
    assert [site.get("/shop/books").status for _ in range(3)] == [200, 200, third]


def test_a_mounted_application_keeps_the_limits_of_a_policy_of_its_own(rig, kind):
    own = rig.policy(server="rate_limit: {per_second: 0.001, burst: 1}")
    site = Site(kind, own).mount("/shop", rig.policy())
    assert [site.get("/shop/books").status for _ in range(2)] == [200, 429]


def test_a_mounted_route_with_no_timeout_keeps_that_of_the_route_around_it(rig, kind):
    resilience, seen = routes(rig, '"/shop/*": {timeout: 1m}, "/books": {priority: critical}'), []
    Site(kind, resilience, lambda: seen.append(remaining_time())).mount("/shop", resilience).get(
        "/shop/books"
    )
    assert 30 < seen[0] < 60


def test_an_application_of_the_other_kind_needs_no_second_permit(rig, kind):
    resilience = rig.policy(server="concurrency: {limit: 1}")
    inner = Site("wsgi", resilience)
    assert Site(kind, resilience, lambda: inner.visit(wsgi_environ()).status).get().status == 200


def test_a_routes_calls_share_its_deadline_priority_and_rank(rig, kind):
    resilience = routes(rig, '"POST /checkout": {timeout: 60s, priority: critical}')
    call = rig.client("sync", rig.server("sync", script := Script()), resilience).method()

    def handler():
        call(b"")
        time.sleep(0.02)
        call(b"")

    assert Site(kind, resilience, handler).get("/checkout", "POST").status == 200
    headers = [visit.metadata["x-resilience"] for visit in script.visits]
    first, second = (dict(field.split("=") for field in header.split(",")) for header in headers)
    assert 30_000 < int(second["timeout_ms"]) <= int(first["timeout_ms"]) - 20 < 60_000
    assert (first["priority"], first["rank"]) == ("critical", second["rank"])


def test_a_path_takes_its_routes_settings_or_else_the_defaults(rig, kind):
    resilience = routes(rig, '"GET /bücher/*": {timeout: 100s}', "defaults: {timeout: 1000s}")
    assert 50 < time_given(kind, resilience, "/bücher/emma") < 100
    assert 500 < time_given(kind, resilience, "/bücher/emma", "POST") < 1000
    assert 500 < time_given(kind, resilience, "/other") < 1000
    assert time_given(kind, rig.policy()) is None


@pytest.mark.parametrize(
    ("path", "route"),
    [
        *((path, "/checkout") for path in ("//checkout", "/checkout/", "/checkout//", "/checkout\n")),
        *((path, "/admin/*") for path in ("/admin/", "/admin//users", "/admin/users/7/")),
        *((path, "/books") for path in ("/books", "/books/")),
        *((path, "/books/{id}") for path in ("/books/7", "/books//7/")),
        *((path, "/*") for path in ("/admin", "/books/7/8", "/checkouts")),
        *((path, "/") for path in ("", "/", "//")),
    ],
)
def test_every_spelling_of_a_path_takes_its_most_specific_route(rig, kind, path, route):
    patterns = ("/", "/*", "/checkout", "/admin/*", "/books", "/books/{id}", "/books/{id}/reviews")
    resilience = routes(rig, ", ".join(f'"{pattern}": {{}}' for pattern in patterns))
    Site(kind, resilience).get(path)
    assert [method.method for method in resilience.snapshot().methods] == [route]


@pytest.mark.parametrize("route", ["/time", "/v1/time"])
def test_a_route_may_be_written_with_the_prefix_of_its_application_or_without(rig, kind, route):
    mount = (
        {"path": "/v1/time", "root_path": "/v1"}
        if kind == "asgi"
        else {"path": "/time", "SCRIPT_NAME": "/v1"}
    )
    assert time_given(kind, routes(rig, f'"{route}": {{timeout: 1m}}'), **mount) > 30


@pytest.mark.parametrize(
    ("route", "settings", "is_probe"),
    [
        *(
            (route, "priority: critical", True)
            for route in ("/healthz", "/api/v1/ping", "/health/*", "/-/ready")
        ),
        *((route, "priority: critical", False) for route in ("/sign-up", "/orders/status", "/matches/live")),
        ("/anything", "probe: true", True),
        ("/healthz", "priority: critical, probe: false", False),
    ],
)
def test_only_a_probe_is_answered_by_a_server_that_is_full(rig, kind, route, settings, is_probe):
    more = "load_shedding: {limit: 1, max_wait: 1ms}\n  defaults: {rate_limit: {per_second: 0.01, burst: 1}}"
    resilience, gate = routes(rig, f'"GET {route}": {{{settings}}}', more), rig.gate()
    Site(kind, resilience, lambda: gate.wait(PATIENCE) and None).start("/work")
    eventually(lambda: in_flight(resilience) == 1)
    assert [Site(kind, resilience).get(route).status == 200 for _ in range(2)] == [is_probe] * 2


def test_a_refusals_span_joins_the_callers_trace_if_that_is_sampled(rig, kind):
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    site = Site(kind, rig.policy(server="rate_limit: {per_second: 0.01, burst: 1}", tracer_provider=provider))
    site.get()
    for trace, sampled in ((6, "00"), (7, "01")):
        assert site.get(headers={"traceparent": f"00-{trace:032x}-{9:016x}-{sampled}"}).status == 429
    eventually(spans.get_finished_spans)
    assert [(span.context.trace_id, span.parent.span_id) for span in spans.get_finished_spans()] == [(7, 9)]


def test_the_wrappers_attributes_are_the_applications(rig, kind):
    def app(*arguments): ...

    wrapper = getattr(rig.policy(), kind)(app)
    wrapper.title = "shop"
    assert app.title == wrapper.title == "shop"
    del wrapper.title
    assert not hasattr(app, "title")


def test_unmatched_paths_add_no_state(rig, kind):
    resilience = rig.policy(server="concurrency: {limit: 5}")
    site = Site(kind, resilience)
    for number in range(20):
        site.get(f"/{number}", f"METHOD{number}")
    assert len(resilience.snapshot().methods) == 1


def test_a_reload_reaches_a_path_that_has_been_seen(rig, kind):
    resilience, seen = rig.policy(), []
    site = Site(kind, resilience, lambda: seen.append(remaining_time()))
    site.get()
    registry_of(resilience).reload(registry_of(routes(rig, '"GET /": {timeout: 1m}')).policy)
    site.get()
    assert seen[0] is None and seen[1] > 30


def test_a_full_limit_answers_503(rig, kind):
    resilience, gate = routes(rig, '"GET /": {concurrency: {limit: 1}}'), rig.gate()
    site = Site(kind, resilience, lambda: gate.wait(PATIENCE) and None)
    first = site.start()
    eventually(lambda: in_flight(resilience) == 1)
    status, headers, body = site.get()
    gate.set()
    assert (status, headers["retry-after"], int(headers["content-length"])) == (503, "1", len(body))
    assert body == b"GET / was refused: its concurrency limit is reached\n"
    assert first.result(PATIENCE).status == site.get().status == 200


def test_a_rate_limit_answers_429_and_says_when_to_come_back(rig, kind):
    site = Site(kind, rig.policy(server="rate_limit: {per_second: 0.01, burst: 1}"))
    assert site.get().status == 200
    status, headers, body = site.get(method="HEAD")
    assert (status, body) == (429, b"") and 50 < int(headers["retry-after"]) <= 100


def test_an_observed_limit_refuses_nothing(rig, kind):
    site = Site(kind, rig.policy(server="rate_limit: {per_second: 0.01, burst: 1, mode: observe}"))
    assert [site.get().status for _ in range(2)] == [200, 200]


def test_an_injected_fault_stands_in_for_the_application_or_delays_it(rig, kind):
    faults = '"GET /down": {fault: {code: UNAVAILABLE}}, "GET /slow": {timeout: 100s, fault: {delay: 20ms}}'
    resilience = rig.policy(f"server: {{routes: {{{faults}}}}}", allow_faults=True)
    assert Site(kind, resilience, lambda: 1 / 0).get("/down").status == 503
    assert time_given(kind, resilience, "/slow") <= 95 - 0.02


def test_each_tenant_has_a_limit_of_its_own(rig, kind):
    site = Site(kind, rig.policy(server="rate_limit: {per_second: 0.01, burst: 1, by: x-tenant}"))
    statuses = [site.get(headers={"x-tenant": name}).status for name in ("noisy", "noisy", "qui\xe9t")]
    assert statuses == [200, 429, 200]


def test_a_full_server_sheds_a_sheddable_route_to_serve_a_critical_one(rig, kind):
    resilience = routes(
        rig,
        '"GET /pay": {priority: critical}, "GET /browse": {priority: sheddable}',
        f"load_shedding: {{limit: 1, max_queue: 1, max_wait: {PATIENCE}s}}",
    )
    gate = rig.gate()
    site = Site(kind, resilience, lambda: gate.wait(PATIENCE) and None)
    running = site.start("/browse")
    eventually(lambda: in_flight(resilience) == 1)
    waiting = site.start("/browse")
    eventually(lambda: mechanism(resilience, "load_shedding").waiting == 1)
    paying = site.start("/pay")
    assert waiting.result(PATIENCE).status == 503
    gate.set()
    assert running.result(PATIENCE).status == paying.result(PATIENCE).status == 200


def test_an_applications_error_reaches_the_server_and_frees_its_permit(rig, kind):
    resilience = rig.policy(server="concurrency: {limit: 1}")
    with pytest.raises(ZeroDivisionError):
        Site(kind, resilience, lambda: 1 / 0).get()
    assert in_flight(resilience) == 0


@pytest.mark.parametrize("trust", [True, False])
@pytest.mark.parametrize(
    "header",
    [
        lambda: {"x-resilience": "attempt=1,timeout_ms=50000"},
        lambda: {"x-envoy-expected-rq-timeout-ms": "50000"},
        lambda: {"x-request-start": f"t={time.time() - 50:.3f}"},
        lambda: {"x-request-start": str(int((time.time() - 50) * 1000))},
        lambda: {"x-request-start": f"t={int((time.time() - 50) * 1e6)}"},
    ],
    ids=["ours", "envoy", "seconds", "milliseconds", "microseconds"],
)
def test_a_header_shortens_the_deadline_only_if_trusted(rig, kind, header, trust):
    resilience = routes(rig, '"GET /": {timeout: 100s}', f"trust_http_headers: {trust}")
    assert (25 < time_given(kind, resilience, headers=header()) < 50) is trust


@pytest.mark.parametrize(("trust", "attempts"), [(True, 1), (False, 4)])
@pytest.mark.parametrize("header", [{"x-resilience": "attempt=4"}, {"x-envoy-attempt-count": "2"}], ids=str)
def test_a_retried_request_continues_its_count_only_if_trusted(rig, kind, header, trust, attempts):
    resilience = rig.policy(
        f"server: {{trust_http_headers: {trust}}}", client=f"retry: {{max_attempts: 4, {QUICK}}}"
    )
    client = rig.client("sync", rig.server("sync", script := Script(unavailable())), resilience)
    future = client.method().future
    Site(kind, resilience, lambda: future(b"").exception() and None).get(headers=header)
    assert len(script.visits) == attempts


def test_a_request_that_ran_out_of_time_on_its_way_is_refused(rig, kind):
    site = Site(kind, routes(rig, '"GET /": {timeout: 1s}', "trust_http_headers: true"))
    assert site.get(headers={"x-request-start": f"t={time.time() - 2:.3f}"}).status == 503


NEARLY_RIGHT = [
    "0",
    "-1",
    "1e3",
    "nan",
    "²",
    "9" * 5000,
    "t=",
    "t=1000000000.000",
    "t=9999999999.999",
    "rank=x",
]


@pytest.mark.parametrize("kind", ["asgi", "wsgi"])
@settings(max_examples=30)
@given(
    st.dictionaries(
        st.sampled_from(TRUSTED),
        st.sampled_from(NEARLY_RIGHT) | st.text("t=,.; \x00\xe9-+rank"),
    )
)
def test_a_malformed_header_never_fails_a_request(kind, headers):
    policy = "version: 1\nserver: {trust_http_headers: true, defaults: {timeout: 1m}, load_shedding: {}}"
    with Resilience.from_yaml(policy) as resilience:
        assert time_given(kind, resilience, headers=headers) > 30

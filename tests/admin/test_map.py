"""Names, the calls between services, and the likely origin of an outage."""

import pytest

from tests.support.dashboard import MAX_SERVICES, Board, breaker, sighting, view
from tests.support.readings import method

WELL = {"latency": {0.01: 100}, "usual_latency": 0.01}
FAILING = {"counts": {"error": 100}}
SLOW = {"latency": {1.0: 100}, "usual_latency": 0.01}
STUCK = {"in_flight": 50, "stuck": 50}
OPEN = {"counts": {"short_circuited": 100}, "breaker": breaker("open")}
RESCUED = {"counts": {"error": 100, "fallbacks": 100}}
REFUSED = {"counts": {"rejected": 100}}


def service(name, served=None, problem=None, **calls):
    methods = [method(f"shop.{callee.title()}/Get", **fields) for callee, fields in calls.items()]
    if served is not None:
        methods.append(method(f"shop.{name.title()}/Get", side="server", **served))
    return sighting(name, *methods, name=name, problem=problem)


def roles(*fleet):
    return {each["name"]: each["role"] for each in view(*fleet)["map"]["services"] if each["role"] != "none"}


def edges(*fleet, **options):
    return {(edge["from"], edge["to"]) for edge in view(*fleet, **options)["map"]["edges"]}


def test_a_healthy_fleet_has_edges_and_no_origin():
    fleet = service("web", cart=WELL), service("cart", WELL, stock=WELL), service("stock", WELL)
    assert (edges(*fleet), roles(*fleet)) == ({("web", "cart"), ("cart", "stock")}, {})


@pytest.mark.parametrize("trouble", [FAILING, SLOW, STUCK])
def test_the_deepest_service_in_trouble_is_the_origin(trouble):
    fleet = (
        service("web", cart=trouble, pay=WELL),
        service("cart", trouble, stock=trouble),
        service("jobs", stock=WELL),
        service("stock", trouble),
        service("pay", WELL),
    )
    assert roles(*fleet) == {"stock": "origin", "cart": "relay", "web": "affected"}
    [origin] = view(*fleet)["map"]["origins"]
    assert (origin["callers"], origin["unhurt_callers"], origin["beyond"]) == (["cart"], 1, ["web"])


def test_open_breakers_that_leave_a_relay_no_calls_do_not_make_it_the_origin():
    fleet = (
        service("web", cart=OPEN),
        service("cart", {}, stock={"breaker": breaker("open")}),
        service("stock", {}),
    )
    assert roles(*fleet) == {"stock": "origin", "cart": "relay", "web": "affected"}


@pytest.mark.parametrize("beneath", [RESCUED, {"counts": {"error": 10}}])
def test_trouble_beneath_that_cannot_account_for_a_services_own_does_not_excuse_it(beneath):
    fleet = service("web", cart=FAILING), service("cart", FAILING, tips=beneath), service("tips", FAILING)
    assert roles(*fleet) == {"cart": "origin", "tips": "origin", "web": "affected"}


def test_a_slow_service_that_leaves_its_calls_no_time_does_not_put_the_blame_on_them():
    fleet = service("web", cart=SLOW), service("cart", SLOW, stock=REFUSED), service("stock", WELL)
    assert roles(*fleet) == {"cart": "origin", "web": "affected"}


def test_a_breaker_left_open_on_an_unused_method_blames_nobody_while_others_succeed():
    caller = sighting("a", method("shop.Stock/Rare", breaker=breaker("open")), method(**WELL), name="web")
    assert roles(caller, service("stock", WELL)) == {}


def test_a_relay_whose_breaker_has_just_closed_is_not_blamed_for_what_that_refused():
    recovered = {"counts": {"short_circuited": 90, "success": 10}, "breaker": breaker("closed")}
    fleet = service("web", cart=FAILING), service("cart", FAILING, stock=recovered), service("stock", WELL)
    assert roles(*fleet) == {"cart": "relay", "web": "affected"}


def test_a_ring_is_the_origin_unless_it_has_a_cause_outside():
    one = service("one", FAILING, two=FAILING)
    assert roles(one, service("two", FAILING, one=FAILING)) == {"one": "origin", "two": "origin"}
    two = service("two", FAILING, one=FAILING, db=FAILING)
    assert roles(one, two) == {"one": "relay", "two": "relay", "shop.Db": "origin"}


def test_a_dead_service_is_the_origin_and_keeps_its_name_after_it_has_gone():
    board, caller = Board(), sighting("a", method("x.Books/Get", **FAILING), name="web")
    dead = sighting(
        "b", method("x.Books/Get", side="server"), method("x.Db/Get", **FAILING), name="stock", problem="gone"
    )
    [origin] = view(caller, dead, board=board)["map"]["origins"]
    assert (origin["name"], origin["live"], origin["lost"]) == ("stock", 0, 1)
    assert edges(caller, board=board) == {("web", "stock")}


def test_a_service_that_has_answered_nothing_is_known_by_its_name_or_its_target():
    caller = sighting(
        "a", method("x.Stock/Get"), method("x.Ledger/Get", target="dns:///pay.prod:443"), name="web"
    )
    assert edges(caller, service("stock"), service("pay")) == {("web", "stock"), ("web", "pay")}


def test_of_two_services_with_one_interface_only_the_ailing_or_targeted_one_is_blamed():
    def region(name, served):
        return sighting(name, method("shop.Stock/Get", side="server", **served), name=name)

    assert roles(service("web", stock=FAILING), region("eu", FAILING), region("us", WELL)) == {
        "eu": "origin",
        "web": "affected",
    }
    assert edges(service("web", stock={"target": "us:443"}), region("eu", WELL), region("us", WELL)) == {
        ("web", "us")
    }


def test_a_process_without_a_name_is_called_after_what_it_and_its_fellows_serve():
    def serving(address, *names):
        return sighting(address, *(method(name, side="server") for name in names))

    fleet = (
        serving("a", "shop.Cart/Get", "shop.Wishes/Get", "grpc.health.v1.Health/Check"),
        serving("b", "shop.Wishes/Get"),
        serving("c", "GET /books/*"),
    )
    assert [each["service"] for each in view(*fleet)["processes"]] == ["shop.Cart", "shop.Cart", "unnamed"]


def test_the_map_is_bounded_and_keeps_the_trouble():
    calls = {f"s{index}": WELL for index in range(2 * MAX_SERVICES)}
    drawn = view(service("web", **calls, zebra=FAILING))["map"]
    assert (drawn["total"], len(drawn["services"])) == (2 * MAX_SERVICES + 2, MAX_SERVICES)
    assert [each["name"] for each in drawn["services"][:2]] == ["shop.Zebra", "web"]

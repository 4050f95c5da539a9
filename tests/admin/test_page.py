"""The page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.admin.browser import CHROMIUM, chromium
from tests.support.admin import METHOD
from tests.support.dashboard import running_dashboard
from tests.support.plans import Route, registry_of
from tests.support.servers import PATIENCE, Act, Script

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)<\\script>\"'&amp;"

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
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


def test_a_card_turns_to_open_after_a_real_trip_and_the_page_says_when_it_is_lost(page, application, connect):
    tripping, forced = application(), application(allow_control=True)
    for app in (tripping, forced):
        app.client.call()
    tripping.registry.client_plan(Route("/a.Sorts/First", False))
    with running_dashboard(tripping.address, forced.address) as dashboard:
        page.goto(dashboard.url)
        cards = page.locator(".card")
        expect(cards.last).to_contain_text("client \N{MULTIPLICATION SIGN}2")
        expect(cards.last).to_contain_text("breaker closed")

        tripping.trip()
        expect(cards.first.locator(".badge")).to_contain_text("open 1/2")
        expect(cards.first).to_contain_text(f"open at {tripping.address}")
        expect(page).to_have_title("1 open · Circuits")
        tripping.client.call()
        expect(cards.first).to_contain_text("% of calls short-circuited")

        connect(forced.address).force_breaker("open", METHOD)
        expect(cards.first).to_contain_text("held open by an operator in 1/2")

        page.get_by_role("searchbox").fill("sorts")
        expect(cards.locator("h2")).to_have_text(["First"])
        page.get_by_role("button", name="1 open").click()
        expect(cards.locator("h2")).to_have_text(["unary_unary"])
        expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("alert")).to_contain_text("Lost contact")


def test_a_process_shows_its_troubles_and_its_names_stay_text(page, rig):
    resilience = rig.policy("server: {load_shedding: {limit: 1, max_wait: 1ms}}")
    script = Script(Act(hold=rig.gate()))
    client = rig.client("sync", rig.server("sync", script, resilience))
    client.start()
    script.held()
    registry = registry_of(resilience)
    registry.client_plan(Route(f"/{HOSTILE}/{HOSTILE}", False, HOSTILE))
    registry.reload_failed(HOSTILE)
    admin = resilience.serve_admin()
    with running_dashboard(admin.address) as dashboard:
        page.goto(dashboard.url)
        card = page.locator(".card", has_text="client")
        expect(card.locator("h2")).to_have_text(HOSTILE)
        expect(card.locator(".origin span")).to_have_text([HOSTILE, f"client → {HOSTILE}"])
        expect(page.locator("#policy-errors pre")).to_have_text(HOSTILE)
        assert page.locator("body img, body script").count() == 0

        client.call()
        expect(page.locator(".process")).to_contain_text("load 1/1 · 1 shed")
        admin.stop()
        expect(page.locator(".process")).to_contain_text("stale")
        expect(card).to_contain_text("last known figures")

"""The page, in a real browser."""

from playwright.sync_api import expect

from tests.support.admin import METHOD
from tests.support.dashboard import MadeUpFleet, breaker, running_dashboard, serving, sighting
from tests.support.plans import Route, registry_of
from tests.support.readings import method
from tests.support.servers import Act, Script

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)<\\script>\"'&amp;"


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
    admin = resilience.serve_admin(name=HOSTILE)
    with running_dashboard(admin.address) as dashboard:
        page.goto(dashboard.url)
        card = page.locator(".card", has_text="client →")
        expect(card.locator("h2")).to_have_text(HOSTILE)
        expect(card.locator(".origin span")).to_have_text([HOSTILE, f"client → {HOSTILE}"])
        expect(page.locator("#policy-errors pre")).to_have_text(HOSTILE)
        expect(page.locator(".node:not(.unwatched) b")).to_have_text(HOSTILE)
        expect(page).to_have_title("1 policy broken · Circuits")
        assert page.locator("body img, body script").count() == 0

        client.call()
        expect(page.locator(".process")).to_contain_text("load 1/1 · 1 shed")
        admin.stop()
        expect(page.locator(".process")).to_contain_text("stale")
        expect(card).to_contain_text("last known figures")
        expect(page).to_have_title("1 process down · Circuits")
        expect(page.get_by_role("banner")).to_contain_text("1 process down")


def test_the_filter_follows_the_address_and_focus_outlasts_a_count_of_zero(page):
    def fleet_with(state):
        return sighting("a", method("s.S/Pay", breaker=breaker(state)), method("s.S/Other"))

    fleet = MadeUpFleet(fleet_with("half_open"))
    with serving(fleet) as dashboard:
        page.goto(f"{dashboard.url}#filter=other")
        names, search = page.locator(".card h2"), page.get_by_role("searchbox")
        expect(names).to_have_text(["Other"])
        page.goto(f"{dashboard.url}#filter=is:open")
        expect(names).to_have_text(["Pay"])
        expect(page).to_have_title("1 open · Circuits")
        page.go_back()
        expect(search).to_have_value("other")
        expect(names).to_have_text(["Other"])

        search.press("Shift+Tab")
        page.keyboard.press("Shift+Tab")
        focused = page.locator(":focus-visible")
        expect(focused).to_contain_text("1 open")
        fleet.show(fleet_with("closed"))
        expect(focused).to_contain_text("0 open")
        expect(focused).to_have_css("outline-style", "solid")

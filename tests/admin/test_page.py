"""The page, in a real browser."""

import os

import pytest
from playwright.sync_api import expect

from tests.support.admin import METHOD
from tests.support.dashboard import MadeUpFleet, Sighting, breaker, running_dashboard, serving, sighting
from tests.support.plans import Route, registry_of
from tests.support.readings import method
from tests.support.servers import Act, Script

pytestmark = pytest.mark.thorough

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
        expect(cards.first).to_contain_text(f"open in pid {os.getpid()}")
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
        expect(page.locator(".process")).to_contain_text("disconnected")
        expect(card).to_contain_text("last known figures")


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


def test_the_page_waits_for_a_first_process_without_alarm(page):
    fleet = MadeUpFleet(*(Sighting(each, problem="nothing is listening", is_vacant=True) for each in "ab"))
    with serving(fleet) as dashboard:
        page.goto(dashboard.url)
        expect(page.locator("#calm")).to_contain_text("Waiting for a process. Call resilience.serve_admin")
        expect(page).to_have_title("Circuits")
        served = method(side="server", counts={"error": 50}, events={"stream_resumed:idle": 2})
        fields = {"name": "stock", "policy_error": "bad", "unused_entries": (HOSTILE,)}
        fleet.show(*(sighting(each, served, **fields) for each in "ab"))
        expect(page.locator("#origins h2")).to_have_text("Likely origin stock is failing")
        expect(page).to_have_title("1 failing · 1 policy broken · Circuits")
        expect(page.locator(".card")).to_contain_text("stream resumed, idle \N{MULTIPLICATION SIGN}4")
        expect(page.locator("#unused li")).to_have_text(HOSTILE)
        fleet.show(sighting("a", store_error="timed out"))
        expect(page.locator(".process", has_text="store lost")).to_contain_text("timed out")


def test_on_a_phone_the_result_of_a_filter_and_a_loss_of_contact_are_in_view(page):
    page.set_viewport_size({"width": 360, "height": 640})
    fleet = (sighting(f"p{each}", method(f"s.S{each}/Get{each}"), name=f"n{each}") for each in range(9))
    with serving(MadeUpFleet(*fleet)) as dashboard:
        page.goto(dashboard.url)
        page.get_by_role("searchbox").fill("is:opne")
        expect(page.get_by_text("Did you mean 'is:open'?")).to_be_in_viewport(ratio=1)
        page.get_by_role("searchbox").fill("get7")
        expect(page.locator(".card h2")).to_have_text(["Get7"])
        expect(page.locator(".card")).to_be_in_viewport(ratio=1)
        page.locator("footer").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_the_focus_outlasts_a_card_that_closes_and_a_headline_that_ends(page):
    def stock(**counts):
        return sighting("a", method(side="server", counts=counts), name="stock")

    with serving(fleet := MadeUpFleet(stock(error=50))) as dashboard:
        page.goto(dashboard.url)
        page.locator("#cards .traffic").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.locator("#cards h2 button")).to_be_focused()
        page.locator("#origins button").focus()
        fleet.show(stock(success=50))
        expect(page.locator("#verdict")).to_be_focused()

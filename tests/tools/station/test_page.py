"""Reviewing on the page, in a headless Chromium."""

import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from phones import find, ready, sent, story, tab, token_for, visit
from stations import fly, grid, query, revise, served, synced
from wiltscout.geometry.dem import Dem
from wiltscout_tools.inventory import tokens
from wiltscout_tools.inventory.database import Station
from wiltscout_tools.inventory.people import local_actor
from wiltscout_tools.simulator.photos import jpeg

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "=1+1 <script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
TYPE_QUICKLY = """(text) => [...text]
  .map((key) => new KeyboardEvent("keydown", { key, bubbles: true }))
  .forEach((event) => document.body.dispatchEvent(event))"""


@pytest.fixture
def two_flights(tmp_path):
    fly(card := tmp_path / "flight.db", "spring", grid(6), day="2027-04-10")
    fly(card, "autumn", grid(3, start=(0.5, 120)), day="2027-10-10")  # two again, and one new
    return synced(card, tmp_path / "station.db")


@contextmanager
def stalled(page, pattern):
    held = []
    page.route(pattern, lambda route: held.append(route))
    yield
    for route in held:
        route.continue_()
    page.unroute(pattern)


def exported(page, scope):
    page.click("header >> text=Export")
    page.check(f"[name=scope][value={scope}]")
    expect(page.locator(f"#export-{scope}")).to_contain_text("tree")
    promise = page.inner_text(f"#export-{scope}")
    with page.expect_download() as download:
        page.click("[data-format=geojson]")
    return promise, numbers(download.value.path())


def numbers(path):
    return [f["properties"]["number"] for f in json.loads(path.read_text())["features"]]


def test_sync_open_reject_and_export(cli, page, demo_flight, replayed, tmp_path):
    home, out, asked = tmp_path / "station.db", tmp_path / "trees.geojson", []
    page.on("request", lambda request: asked.append(request.url))
    with served(home, dem=Dem(replayed.with_name("dem.tif"))) as url:
        cli("sync", demo_flight, "--to", url)
        ((count,),) = query(demo_flight, "SELECT count(*) FROM trees WHERE NOT withdrawn")
        page.goto(url)
        expect(page.locator(".pins")).to_have_attribute("data-drawn", str(count))
        expect(page.locator("#covered")).to_contain_text("ha")
        page.locator(".leaflet-tile-loaded").first.wait_for()
        page.keyboard.press("r")
        ready(page, 1)
        page.wait_for_selector("#picture")
        assert (
            page.locator("#picture").evaluate("i => i.decode().then(() => i.naturalWidth)") >= 192
        )
        for key, then in (("c", 2), ("x", 3)):
            page.keyboard.press(key)
            ready(page, then)
        expect(page.locator("#shown")).to_have_text(f"{count - 1} trees")
        promise, written = exported(page, "all")
        assert cli("export", home, out, "--json").json["left_out"]["rejected"] == 1
        assert numbers(out) == written == [1, *range(3, count + 1)]
        assert f"All {len(written)} trees" in promise
        page.keyboard.press("u")
        expect(page.locator("#shown")).to_have_text(f"{count} trees")
    assert len(asked) > 12
    assert [a for a in asked if not a.startswith((f"{url}/", f"blob:{url}/"))] == []


def test_an_action_belongs_to_the_tree_on_screen_when_it_was_made(page, two_flights):
    message = page.locator("#message")
    with served(two_flights) as url:
        visit(page, url)
        expect(page.locator(".pins")).to_have_attribute("data-drawn", "7")
        find(page, 2)
        with stalled(page, "**/api/trees/*"):
            page.click("[data-key=j]")
            page.click("[data-key=f]")
            expect(message).to_contain_text("no tree is on screen yet")
            page.keyboard.type("cxn")
            page.keyboard.type("do not cut")
        ready(page, 3)
        page.keyboard.press("Enter")

        page.fill("[name=number]", "77")
        page.keyboard.press("Enter")
        expect(message).to_contain_text("no tree 77")
        page.keyboard.press("f")
        expect(message).to_contain_text("no tree is on screen")

        page.click("#review")
        ready(page, 1)
        page.dblclick("[data-key=c]")
        ready(page, 2)
        page.keyboard.type("vf")
        page.keyboard.press("k")
        ready(page, 1)
        page.keyboard.press("j")
        ready(page, 2)
        page.keyboard.press("j")
        ready(page, 3)
        page.keyboard.press("o")
        ready(page, 4)
        page.keyboard.press("k")
        ready(page, 3)
        page.keyboard.press("c")
        ready(page, 4)
        page.evaluate(TYPE_QUICKLY, "a cold fog")  # with no N before it
        expect(message).to_contain_text("looks like typing")
        sent(page)
    assert [story(two_flights, number) for number in range(1, 8)] == [
        ["confirmed"],
        ["field-verified", "felled"],
        ["do not cut", "rejected", "confirmed"],
        *[[]] * 4,
    ]
    with Station(two_flights) as station:
        assert station.entry(3).label == "sick_tree"


def test_two_reviewers_share_the_queue_and_see_their_clash(browser, page, two_flights):
    with served(two_flights) as url, tab(browser) as other:
        for reviewer, name in ((page, "Kim"), (other, "Lee")):
            visit(reviewer, url, token_for(two_flights, name, "forester"))
            reviewer.keyboard.press("r")
            ready(reviewer)
        assert ready(page, 1) != ready(other)

        find(other, 1)
        other.context.set_offline(True)
        other.keyboard.type("vndo not cut\n")
        page.keyboard.type("nan oak\nx")
        sent(page)
        other.context.set_offline(False)
        other.click("#link.fault")
        expect(other.locator("#unsent")).to_contain_text("rejected by Kim")
        other.click("text=Dismiss")
        other.keyboard.press("Escape")
        sent(other)
        page.keyboard.press("Escape")
        page.click("#work [name=clash]")
        ready(page, 1)
        expect(page.locator("#alerts .clash")).to_contain_text("field-verified by Lee")
        assert sorted(page.locator("#alerts .note").all_inner_texts()) == [
            "Kim: an oak",
            "Lee: do not cut",
        ]
        page.keyboard.press("u")
        expect(page.locator("#alerts .clash")).to_have_count(0)
        sent(page)
        assert sorted(story(two_flights, 1)) == ["an oak", "do not cut", "field-verified"]

        with Station(two_flights) as station:
            tokens.revoke(station.storage, "Lee")
        expect(other.locator("#sign-in")).to_be_visible()
        other.fill("[name=token]", "wrong")
        other.keyboard.press("Enter")
        expect(other.locator("#refused")).to_contain_text("token is wrong")
        other.context.set_offline(True)
        other.keyboard.press("Enter")
        expect(other.locator("#refused")).to_have_text("The station does not answer.")
        page.click("#open-menu")
        page.click("#sign-out")
        expect(page.locator("#sign-in")).to_be_visible()
        assert page.request.get(f"{url}/api/trees/1").status == 401


def test_a_note_is_never_lost_and_stays_text(cli, page, two_flights, tmp_path):
    with served(two_flights) as url:
        visit(page, url)
        find(page, 5)
        expect(page.locator("#history li")).to_have_count(2)  # both flights saw it
        expect(page.locator("#note")).to_be_in_viewport(ratio=1)
        page.route("**/api/actions", lambda route: route.abort())
        page.keyboard.press("n")
        page.keyboard.insert_text(HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("Not sent yet")
        page.keyboard.type("nsecond thoughts")
        page.keyboard.press("Escape")
        page.keyboard.type("c2")
        page.reload()
        ready(page, 5)
        expect(page.locator("#link")).to_contain_text("3 to send · 1 unsaved note")
        expect(page.locator("#note")).to_have_value("second thoughts")
        page.unroute("**/api/actions")
        expect(page.locator("#link")).to_have_text("1 unsaved note")
        expect(page.locator("#history")).to_contain_text(HOSTILE)
        expect(page.locator("#labels [aria-pressed=true]")).to_contain_text("sick_other")
        assert page.locator("aside script, #history img, #alerts img").count() == 0
    assert story(two_flights, 5)[:2] == [HOSTILE, "confirmed"]
    cli("export", two_flights, sheet := tmp_path / "sheet.html")
    page.goto(sheet.as_uri())
    expect(page.locator("li", has_text="sick_other").locator(".remark")).to_have_text(HOSTILE)
    assert (
        page.evaluate("[window.ran, ...[...document.images].map(i => i.naturalWidth)]")
        == [None] + [192] * 7
    )


def test_a_note_typed_before_its_tree_came_outlasts_a_reload(page, two_flights):
    def type_while_waiting(text):
        page.fill("[name=number]", "5")
        page.keyboard.press("Enter")
        page.keyboard.press("n")
        page.keyboard.insert_text(text)
        page.keyboard.press("Escape")

    with served(two_flights) as url:
        page.route("**/api/trees/*", lambda route: None)
        visit(page, url)
        type_while_waiting("leaning")
        page.reload()
        type_while_waiting(" on the wire")
        expect(page.locator("#unsent li p")).to_have_text("leaning on the wire")


def test_two_tabs_add_to_one_draft(page, two_flights):
    with served(two_flights) as url:
        other = page.context.new_page()
        for each in (page, other):
            visit(each, url)
            find(each, 5)
            each.keyboard.press("n")
        page.keyboard.insert_text("leaning")
        expect(other.locator("#note")).to_have_value("leaning")
        other.keyboard.insert_text(" on the wire")
        other.keyboard.press("Enter")
        expect(page.locator("#note")).to_have_value("")
        sent(other)
    assert story(two_flights, 5) == ["leaning on the wire"]


def test_filters_and_the_view_outlast_a_reload_and_back(page, two_flights):
    with Station(two_flights) as station:
        station.review({7: {"label": "sick_other"}})
    with served(two_flights) as url:
        page.goto(url)
        shown = page.locator("#shown")
        expect(shown).to_have_text("7 trees")
        page.click("#open-filters")
        page.select_option("[name=flight]", "autumn")
        expect(shown).to_have_text("3 trees")
        page.click("#clear")
        page.fill("[name=to]", "2027-06-01")
        expect(shown).to_have_text("6 trees")
        page.select_option("[name=label]", "sick_other")
        expect(shown).to_have_text("0 trees")
        page.click("#review")
        expect(page.locator("#message")).to_have_text("The filter hides 7 trees still to review.")
        page.click("#open-filters")
        page.click("#clear")
        expect(shown).to_have_text("7 trees")
        page.fill("[name=confidence]", "60")
        ((sure,),) = query(two_flights, "SELECT count(*) FROM trees WHERE confidence >= 0.6")
        assert 1 < sure < 7
        expect(shown).to_have_text(f"{sure} trees")
        page.keyboard.press("Escape")
        find(page, 1)
        find(page, 2)
        place = page.url
        page.reload()
        ready(page, 2)
        expect(shown).to_have_text(f"{sure} trees")
        assert page.url == place
        page.go_back()
        ready(page, 1)
        page.click("#states [name=detected]")
        expect(shown).to_have_text("0 trees")
        shares = [0.646, 0.65, 0.6499999, 0.29, 0.58, 1]
        assert page.evaluate(
            "async (shares) => shares.map((await import('/page/words.js')).percent)", shares
        ) == ["64%", "65%", "64%", "29%", "58%", "100%"]


def test_on_a_phone_sign_in_and_tap_a_pin(page, tmp_path):
    fly(card := tmp_path / "flight.db", "a", grid(1))
    page.set_viewport_size({"width": 360, "height": 700})
    with served(synced(card, tmp_path / "station.db"), token="0123456789abcdef") as url:
        page.goto(url)
        for token, outcome in (
            ("wrong", "#refused"),
            ("0123456789abcdef", ".pins[data-drawn='1']"),
        ):
            page.fill("[name=token]", token)
            page.keyboard.press("Enter")
            expect(page.locator(outcome)).to_be_visible()
        box = page.locator("#map").bounding_box()
        page.mouse.click(box["width"] / 2, box["y"] + box["height"] / 2 + 15)
        expect(page.locator("#picture")).to_have_js_property("naturalWidth", 192)
        expect(page.locator("[data-key=x]")).to_be_in_viewport(ratio=1)
        expect(page.locator("#note")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_follows_what_arrives_and_exports_what_it_says(page, hill, tmp_path):
    trees = fly(card := tmp_path / "flight.db", "a", grid(10), pictures=False)
    home = synced(card, tmp_path / "station.db")
    with served(home) as url:
        page.goto(f"{url}/#map=20_{trees[0].lat}_{trees[0].lon}")
        name = find(page, 1)
        expect(page.locator("#crown")).to_have_text("No picture yet")
        lost = replace(trees[0], id="a-00011", lat=None, lon=None, error_m=None, unlocated="no fix")
        revise(card, "a", [lost])
        query(card, f"UPDATE flights SET dem = '{hill.path}'")
        synced(card, home)
        expect(page.locator("#unlocated")).to_have_text("1")
        page.wait_for_selector(".leaflet-tile-loaded", state="attached")
        with Station(home) as station:
            station.attach_picture(name, jpeg(np.zeros((9, 9, 3), np.uint8)), local_actor())
        page.wait_for_selector("#picture")

        promise, written = exported(page, "all")
        assert (promise.split(" (")[0], len(written)) == ("All 11 trees that the filter shows", 11)
        # The map is 720 pixels of 13.5 cm, around the first of trees that stand 30 m apart.
        promise, written = exported(page, "view")
        assert (promise, len(written)) == ("Only the 2 trees in view", 2)

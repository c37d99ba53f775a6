"""Two reviewers work through links that stall and break, and reload at random.

What each saw is read from the page's text at the moment of each key and click.
"""

import os
import random
import re
import select
import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from phones import ready, tab, token_for, visit
from stations import fly, grid, served, synced
from wiltscout_tools.inventory.database import Station
from wiltscout_tools.inventory.entries import STATES
from wiltscout_tools.inventory.selection import Selection

ACTIONS = int(os.environ.get("WILTSCOUT_ACTIONS", 50))
SEED = int(os.environ.get("WILTSCOUT_SEED", 1))
TREES = ACTIONS // 3
REVIEWS = {
    "c": "confirmed",
    "x": "rejected",
    "o": "rejected",
    "v": "field-verified",
    "f": "felled",
    "d": "detected",
}
SMALL = {"width": 390, "height": 600}
TOKEN = re.compile(r"<[\w-]+>")
WITNESS = """
window.witnessed = [];
for (const type of ["keydown", "click", "input"]) addEventListener(type, (event) => {
  const [heading, note] = ["heading", "note"].map((id) => document.getElementById(id));
  const name = heading.checkVisibility() && heading.textContent.split(" ")[1];
  const isCommand = type === "keydown" && !event.target.closest("input");
  const key = isCommand ? event.key : type === "click" && event.target.closest("[data-key]")?.dataset.key;
  witnessed.push({ key: key || null, name: name || null, box: note.value, typed: event.data, said: [] });
}, true);
addEventListener("DOMContentLoaded", () => {
  const message = document.getElementById("message");
  new MutationObserver((changes) => witnessed.at(-1)?.said.push(
    ...changes.flatMap(({ addedNodes }) => message.checkVisibility() ? [...addedNodes].map((node) => node.textContent) : []),
  )).observe(message, { childList: true });
});
"""  # noqa: E501


@contextmanager
def bad_link(url, rng, faults):
    """A proxy that delays or cuts requests to the API, before or after the station has them."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            station = socket.create_connection(("127.0.0.1", urlsplit(url).port))
            fate = None
            with station, suppress(OSError):
                while True:
                    source = select.select([self.request, station], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    if faults["is on"] and re.match(rb"(GET|POST) /api/", data):
                        fates = ["request cut", "reply cut", "request late", "reply late", None]
                        fate = rng.choices(fates, [1, 1, 2, 2, 14])[0]
                    if fate and fate.startswith("reply" if source is station else "request"):
                        faults[fate] += 1
                        if fate.endswith("cut"):
                            return
                        time.sleep(rng.choice([0.1, 0.3, 1, 3]))
                        fate = None
                    (self.request if source is station else station).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


class Reviewer:
    def __init__(self, page, name, rng, faults):
        self.page, self.name, self.rng, self.faults = page, name, rng, faults
        self.seen, self.is_offline, self.notes = [], False, 0

    def collect(self):
        self.seen += self.page.evaluate("witnessed.splice(0)")

    def go_online(self):
        self.page.context.set_offline(False)
        self.is_offline = False

    def reload(self):
        self.collect()
        self.go_online()
        self.page.reload()
        self.page.wait_for_selector("#states button, #link:not([hidden])")
        self.faults["reload"] += 1

    def wander(self):
        page, rng = self.page, self.rng
        move = rng.choices(
            ["none", "j", "k", "r", "find", "cut", "reload"], [24, 9, 3, 6, 9, 3, 1]
        )[0]
        if move == "find":
            page.focus("[name=number]")
            page.keyboard.insert_text(str(rng.choice([*range(1, 9), 99999])))
            page.keyboard.press("Enter")
        elif move == "cut" and not self.is_offline:
            page.context.set_offline(True)
            self.is_offline = True
            self.faults["outage"] += 1
        elif move == "reload":
            self.reload()
        elif move in "jkr":
            page.keyboard.press(move)
        elif not page.is_visible("#tree"):
            page.keyboard.press("r")
        if self.is_offline and rng.random() < 0.25:
            self.go_online()

    def act(self):
        page, rng = self.page, self.rng
        time.sleep(rng.choice([0, 0, 0.1, 0.45]))
        key = rng.choice([*REVIEWS, "c", "n", "n", "n", "u"])
        if key == "n":
            self.write()
        elif rng.random() < 0.6 or not (box := self.button(key)):
            page.keyboard.press(key)
        else:
            page.mouse.click(box["x"] + 9, box["y"] + 9, click_count=rng.choice([1, 1, 2]))
        page.evaluate("document.activeElement.blur()")
        self.collect()

    def button(self, key):
        return self.page.locator(f"[data-key={key}]").bounding_box()

    def write(self):
        self.page.keyboard.press("n")
        if self.page.evaluate("document.activeElement.id") == "note":
            self.notes += 1
            self.page.keyboard.insert_text(f"<{self.name}-{self.notes}>")
            ending = self.rng.choices(["Enter", "Escape", "Shift"], [8, 1, 2])[0]
            self.page.keyboard.press(ending)
            if self.rng.random() < 0.06:
                self.reload()

    def drafts(self):
        return self.page.locator("#unsent li", has_text="Not saved").all_text_contents()


def is_refused(seen):
    return any(text.startswith("Not recorded") for text in seen["said"])


def test_each_action_is_stored_on_the_tree_shown_or_visibly_refused(browser, tmp_path):
    fly(card := tmp_path / "flight.db", "a", grid(TREES), pictures=False)
    home = synced(card, tmp_path / "station.db")
    rng, faults = random.Random(SEED), Counter()
    with (
        served(home) as station_url,
        bad_link(station_url, random.Random(SEED), faults) as url,
        tab(browser, viewport=SMALL) as first,
        tab(browser, viewport=SMALL) as second,
    ):
        people = [Reviewer(first, "Kim", rng, faults), Reviewer(second, "Lee", rng, faults)]
        for person in people:
            person.page.add_init_script(WITNESS)
            visit(person.page, url, token_for(home, person.name, "forester"))
            person.page.keyboard.press("r")
        assert ready(first) != ready(second)
        faults["is on"] = 1
        for turn in range(ACTIONS):
            people[turn % 2 - 1].wander()
            people[turn % 2].act()
        del faults["is on"]
        for person in people:
            person.reload()
            # Until then the page has not read its outbox, and shows nothing as unsent.
            person.page.wait_for_selector("[name=number]:enabled")
            person.page.wait_for_selector("#link:not(:text('to send'))", state="attached")
        drafts = {person.name: person.drafts() for person in people}

    with Station(home) as station:
        trees = station.entries(Selection(STATES))
        stored = [(tree.name, event) for tree in trees for event in station.events(tree.id)]
    stored.sort(key=lambda pair: pair[1].recorded_at)
    tally = Counter(clashes=sum(bool(tree.clash) for tree in trees))
    for person in people:
        own = [(name, event) for name, event in stored if event.by == person.name]
        tried = [seen for seen in person.seen if seen["key"] in REVIEWS]
        taken = [(seen["name"], REVIEWS[seen["key"]]) for seen in tried if not is_refused(seen)]
        assert [(name, event.state) for name, event in own if event.kind == "judged"] == taken

        undos = [event.undoes for _, event in own if event.kind == "undone"]
        assert {*undos} <= {event.id for _, event in own}
        assert len({*undos}) == sum("undid" in text for s in person.seen for text in s["said"])

        saved = [(token, name) for name, event in own for token in TOKEN.findall(event.text)]
        unsaved = [token for text in drafts[person.name] for token in TOKEN.findall(text)]
        typed = {s["typed"]: s["name"] for s in person.seen if TOKEN.match(s.get("typed") or "")}
        assert len(typed) == person.notes
        assert sorted([*(token for token, _ in saved), *unsaved]) == sorted(typed)
        beside = {(token, s["name"]) for s in person.seen for token in TOKEN.findall(s["box"])}
        for token, name in saved:
            assert typed[token] in (name, None)
            assert (token, name) in beside
        tally.update(
            reviews=len(taken),
            refused=sum(map(is_refused, person.seen)),
            undos=len(undos),
            notes=len(saved),
            drafts=len(unsaved),
        )
    print(dict(tally), dict(faults))
    assert min(tally["reviews"], tally["refused"], tally["notes"], faults["reply cut"]) > 0

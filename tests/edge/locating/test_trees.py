"""What counts as a tree, what its radius promises, and what shows it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from sorties import LEG_S, Sortie, crowns_at, fly, misses, scattered
from wiltscout.geometry.pose import Unknown
from wiltscout.locating import blocks
from wiltscout.store import records
from wiltscout.store.database import reading

CROWNS = scattered(24)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "flight.db"


def possible_in(path):
    with reading(path) as opened:
        return records.possible_trees(opened)


@pytest.mark.parametrize(("fps", "within_m"), [(30, 1), (8, 1), (2.5, 1), (1, 1.5)])
def test_the_same_crowns_count_at_any_frame_rate(db, hill, fps, within_m):
    """The model's threshold is 0.5."""
    sure = crowns_at([30, 40], [-15, 10])  # at 0.7; and at 0.46, which is enough if it is steady
    faint = crowns_at([50], [-12])  # at 0.33
    fitful = crowns_at([60], [12])  # at 0.7, but for only 2 s of its pass
    noise = crowns_at([70], [-8])  # at 0.18
    confidence = np.array([0.7, 0.46, 0.33, 0.7, 0.18])
    steady = Sortie(
        np.vstack([sure, faint, fitful, noise]), 0.7 * LEG_S, fps, confidence=confidence
    )
    without = replace(steady, confidence=confidence * [1, 1, 1, 0, 1])
    frames = (
        (exposure, shown if 8.9 < exposure.time_s < 10.9 else hidden[hidden.confidence > 0])
        for (exposure, shown), (_, hidden) in zip(steady.frames(), without.frames(), strict=True)
    )
    _, trees = fly(db, frames, hill)
    assert len(trees) == 2 and misses(trees, sure).max() < within_m
    assert sorted(tree.confidence for tree in trees) == pytest.approx([0.46, 0.7], abs=0.02)
    possible = possible_in(db)
    assert len(possible) == 2 and misses(possible, np.vstack([faint, fitful])).max() < 2


def test_a_possible_tree_is_neither_announced_nor_exported_unasked(cli, db, hill):
    crowns = crowns_at([30, 50], [-15, 10])
    sortie = Sortie(crowns, 0.7 * LEG_S, 3, confidence=np.array([0.7, 0.33]))
    _, in_flight = fly(db, sortie.frames(), hill, settle=False)
    assert len(in_flight) == 1 and not possible_in(db)
    assert cli("export", db, db.with_name("crew.geojson"), "--json").json["trees"] == 1
    assert cli("export", db, db.with_name("all.geojson"), "--possible", "--json").json["trees"] == 2
    with reading(db) as opened:
        assert records.picture(opened, *possible_in(db))


@pytest.mark.parametrize("late_s", [1.5, -1.5, 21])
def test_no_radius_is_small_when_the_pictures_are_out_of_step_with_the_poses(db, hill, late_s):
    flight, trees = fly(db, Sortie(CROWNS, 1.7 * LEG_S, 4, latency_s=late_s).frames(), hill)
    small = [tree for tree in trees if tree.error_m < 30]
    if abs(late_s) < 2:  # that much is put right
        assert len(small) == len(CROWNS)
        assert np.mean(misses(small, CROWNS) < [tree.error_m for tree in small]) > 0.9
    else:
        assert trees and not small
    (warning,) = flight.warnings
    assert "start time" in warning.text


def test_a_crown_whose_own_rays_disagree_has_a_wider_radius(tmp_path, hill):
    def radius_m(name, sway_m):
        still = Sortie(crowns_at([30, 45, 60, 50], [-20, 20, -15, 0]), 0.7 * LEG_S, 4)
        swayed = (
            replace(still, crowns=still.crowns + np.outer([0, 0, 0, side], [0, sway_m, 0])).frames()
            for side in (-1, 1)
        )
        frames = (pair[index % 2] for index, pair in enumerate(zip(*swayed, strict=True)))
        trees = fly(tmp_path / name, frames, hill)[1]
        assert len(trees) == 4
        return min(trees, key=lambda tree: misses([tree], still.crowns[3:])).error_m

    assert radius_m("swayed.db", 0.7) > 1.5 * radius_m("still.db", 0)


@pytest.mark.parametrize("lost", ["fix", "attitude"])
def test_a_tree_that_is_seen_again_in_an_outage_is_not_doubled(db, hill, lost):
    """The first line sees two crowns. The second, blind, sees those and a third."""
    seen_before = crowns_at([55, 65], [15, 25])
    first = Sortie(seen_before, 1.7 * LEG_S, 4)
    second = replace(first, crowns=np.vstack([seen_before, crowns_at([60], [50])]))

    def frames():
        for (exposure, boxes), (_, more) in zip(first.frames(), second.frames(), strict=True):
            pose = exposure.pose
            if LEG_S + 1.5 < exposure.time_s < LEG_S + 13.5:
                pose = Unknown("no fix") if lost == "fix" else pose._replace(ned_from_mount=None)
                boxes = more
            yield exposure._replace(pose=pose), boxes

    _, trees = fly(db, frames(), hill)
    located = [tree for tree in trees if tree.crown_m]
    assert len(located) == 2 and misses(located, seen_before).max() < 1
    assert len(trees) == 3 and len(possible_in(db)) == 2


def test_a_flight_settled_in_blocks_has_the_pins_of_one_settled_whole(tmp_path, hill, monkeypatch):
    crowns = scattered(60)
    frames = list(Sortie(crowns, fps=3).frames())
    _, whole = fly(tmp_path / "whole.db", frames, hill)
    monkeypatch.setattr(blocks, "BLOCK_LOOKS", 700)
    _, in_blocks = fly(tmp_path / "blocks.db", frames, hill)
    assert len(in_blocks) == len(whole) == len(crowns)
    assert [t.lat for t in in_blocks] != [t.lat for t in whole]
    errors_m = misses(in_blocks, crowns)
    assert np.median(errors_m) < np.median(misses(whole, crowns)) + 0.15
    assert np.mean(errors_m < [tree.error_m for tree in in_blocks]) > 0.9


def test_a_tree_has_portraits_from_several_angles_that_lead_back_to_the_video(db, hill):
    frames = list(Sortie(crowns_at([60], [20]), fps=4).frames())
    _, (tree,) = fly(db, frames, hill, source="sortie.mp4", source_digest="0123456789abcdef")
    with reading(db) as opened:
        portraits = records.portraits(opened, [tree.id])
    assert [portrait.rank for portrait in portraits] == [0, 1, 2, 3]
    assert np.diff(sorted(portrait.offset_s for portrait in portraits)).min() >= 0.25
    assert np.ptp([portrait.offset_s for portrait in portraits]) > 10
    for portrait in portraits:
        assert (portrait.source, portrait.digest) == ("sortie.mp4", "0123456789abcdef")
        exposure, boxes = frames[round(4 * portrait.offset_s)]
        assert np.multiply(portrait.outline, [1280, 720] * 2) == pytest.approx(
            boxes.corners[0], abs=0.1
        )
        assert portrait.taken_at.startswith(f"2027-05-04T12:00:{int(exposure.time_s):02d}")
        assert cv2.imdecode(np.frombuffer(portrait.jpeg, np.uint8), cv2.IMREAD_COLOR).any()

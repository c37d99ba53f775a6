"""On red discs, which a stand-in network is sure of only near the size that it was trained for."""

from collections import deque
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from landscapes import hillside, lat_lon
from sorties import BODY_FROM_OPTICAL, CAMERA, CARD, crowns_at, new_flight
from wiltscout.geometry.pose import Accuracy, Pose, Unknown
from wiltscout.inference import detector as detectors
from wiltscout.inference.boxes import Boxes
from wiltscout.inference.second_look import SecondLook
from wiltscout.picture import Picture
from wiltscout.pipeline import record
from wiltscout.recorder import Exposure, Recorder
from wiltscout.store.database import Store

CROWN_M = 3.6
TRAINED_PX = CROWN_M / CARD.gsd_m
PLACE = np.array([0, 0, -hillside(0, 0) - 65])
LEAN = Rotation.from_euler("y", -35, degrees=True)  # looking south, down the hill


def discs_in(rgb):
    is_red = (rgb[..., 0] > 140).astype(np.uint8)
    left, top, width, height, _ = cv2.connectedComponentsWithStats(is_red)[2][1:].T
    sure = 0.9 * np.minimum(width / TRAINED_PX, 1) ** 2
    return np.c_[left, top, left + width, top + height, sure, 0 * sure]


class DiscFinder:
    """As strict as the GPU's runner about how many pictures fly, and in what order they land."""

    name = "discs"
    depth = 3

    def __init__(self):
        self.flying = deque()
        self.pictures = 0

    def start(self, picture, tiling):
        self.flying.append(picture)
        self.pictures += 1
        assert len(self.flying) <= self.depth

        def candidates():
            assert self.flying.popleft() is picture
            rgb = picture.rgb(tiling.resized)
            return [discs_in(tiling.cut(rgb, origin)) for origin in tiling.origins]

        return candidates

    def close(self):
        assert not self.flying


def painted(centres, widths_px):
    rgb = np.full((720, 1280, 3), (40, 90, 40), np.uint8)
    down, across = np.ogrid[0.5:720, 0.5:1280]
    for (x, y), width_px in zip(centres, widths_px, strict=True):
        rgb[np.hypot(across - x, down - y) < width_px / 2] = 240, 90, 40
    return rgb


def leaning_view(time_s, north_m):
    """An exposure of crowns that lie this far north, and where their middles are in it."""
    optical = (crowns_at(north_m, 0) - PLACE) @ (LEAN * BODY_FROM_OPTICAL).as_matrix()
    lens = np.zeros(3), np.zeros(3), CAMERA.matrix, np.array(CAMERA.distortion)
    centres = cv2.projectPoints(optical, *lens)[0].reshape(-1, 2) + 0.5
    picture = Picture.i420_from_rgb(painted(centres, CAMERA.fx * CROWN_M / optical[:, 2]))
    lat, lon = map(float, lat_lon(0, 0))
    pose = Pose(lat, lon, -PLACE[2], tuple(LEAN.as_quat()), Accuracy(0.1), 65, "truth")
    return Exposure(time_s, picture, pose), centres


@pytest.fixture
def recorded(model, hill, tmp_path, monkeypatch):
    monkeypatch.setattr(detectors, "open_backend", lambda *_: DiscFinder())

    def run(exposures, input_px=None):
        detector = detectors.Detector(replace(model, card=CARD), input_px=input_px)
        with closing(detector), Store(tmp_path / "flight.db") as store:
            recorder = Recorder(store, new_flight(hill), hill)
            return list(record(exposures, detector, recorder)), detector.backend.pictures

    return run


def test_a_far_crown_is_seen_as_surely_as_a_near_one_and_frames_keep_their_order(recorded):
    views = [leaning_view(n, [-40, -95 - n] if n % 3 else [-40]) for n in range(8)]
    found, pictures = recorded([exposure for exposure, _ in views])
    assert pictures == 8 + 5
    for (exposure, boxes), (given, centres) in zip(found, views, strict=True):
        assert exposure is given
        nearest_first = boxes[np.argsort(boxes.centres[:, 1])]
        assert nearest_first.centres == pytest.approx(centres, abs=1.2)
        assert boxes.confidence.min() > 0.8


@pytest.mark.parametrize("why", ["no pose", "a chosen input size"])
def test_there_is_one_look_where_the_scale_is_unknown_or_chosen(recorded, why):
    exposure, _ = leaning_view(0, [-40, -100])
    if why == "no pose":
        exposure = exposure._replace(pose=Unknown(why))
    [(_, boxes)], pictures = recorded([exposure], None if why == "no pose" else 960)
    assert pictures == 1 and boxes.confidence.min() < CARD.confidence


def look_at(centres, first):
    picture = Picture.from_rgb(painted(centres, [20] * len(centres)))
    return SecondLook.of(picture, Boxes.from_rows(first), 1, lambda at: 0.18 + 0 * at[:, 0], CARD)


@pytest.mark.parametrize("centre", [(11, 11), (1269, 709), (640.5, 301.5)])
def test_a_box_is_put_back_where_its_crown_is_and_a_neighbour_in_the_crop_is_left(centre):
    neighbour = np.add(centre, 25 * np.sign(np.subtract(500, centre)))
    off = np.add(centre, (3, -1))
    look = look_at([centre, neighbour], [*(off - 8), *(off + 8), 0.3, 0])
    on_sheet = Boxes.from_rows(discs_in(look.sheet.rgb()))
    assert len(on_sheet) == 2
    assert look.revised(on_sheet).centres == pytest.approx(np.array([centre]), abs=0.1)


def test_the_four_surest_doubts_are_looked_at_and_those_that_show_nothing_go():
    confidences = [0.9, 0.2, 0.6, 0.5, 0.4, 0.3]
    first = [
        [100 * n + 50, 50, 100 * n + 70, 70, confidence, 0]
        for n, confidence in enumerate(confidences)
    ]
    assert look_at([], first).revised(Boxes.from_rows([])).confidence.tolist() == [0.9, 0.2]

"""The whole pipeline with the shipped model, on a simulated recording."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from landscapes import write_dem
from wiltscout.geometry.camera import Camera
from wiltscout.locating.scene import Scene
from wiltscout.sources.video import VideoFile
from wiltscout.store import records
from wiltscout.store.database import reading
from wiltscout_calibration.features import with_features
from wiltscout_tools.simulator.recording import write_recording
from wiltscout_tools.simulator.scoring import score
from wiltscout_tools.simulator.survey import Survey

SURVEY = Survey(seed=3, fps=6, lines=2, line_m=80, latency_s=0.12)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    recording = write_recording(SURVEY, tmp_path_factory.mktemp("recording"))
    # As a camera comes: with a latency that nobody has measured yet.
    SURVEY.camera.model_copy(update={"latency_s": 0.0}).save(recording.camera)
    return recording


@pytest.fixture(scope="module")
def replayed(cli, recording, tmp_path_factory):
    db = tmp_path_factory.mktemp("replayed") / "flight.db"
    return db, cli("replay", *recording.replay_arguments, "--db", db, "--json").json


@pytest.fixture(scope="module")
def replayed_whole(cli, recording, tmp_path_factory):
    db = tmp_path_factory.mktemp("whole") / "flight.db"
    arguments = *recording.replay_arguments, "--every-frame"
    return db, cli("replay", *arguments, "--db", db, "--json").json


def test_no_frame_is_lost_and_by_default_not_all_are_needed(replayed, replayed_whole):
    assert replayed[1]["frames"] < replayed_whole[1]["frames"] == len(SURVEY.frame_times())


@pytest.mark.parametrize("way", ["replayed", "replayed_whole"])
def test_a_recording_becomes_one_pin_a_tree(cli, request, way, tmp_path):
    db, said = request.getfixturevalue(way)
    with reading(db) as opened:
        result = score(SURVEY, records.trees(opened))
    assert said["unusable_frames"] == {}
    assert abs(said["take_off_offset_m"]) < 3
    assert len(result.found) >= 3 * max(len(result.missed), len(result.false), 2)
    assert max(result.errors_m) < 2.5

    assert cli("export", db, tmp_path / "trees.geojson").code == 0
    features = json.loads((tmp_path / "trees.geojson").read_text())["features"]
    assert len(features) == said["trees"]
    assert {"id", "label", "confidence", "error_m", "views", "seen_at"} <= set(
        features[0]["properties"]
    )


def test_only_new_views_are_detected_unless_every_frame_is_asked_for(cli, tmp_path):
    short = write_recording(replace(SURVEY, fps=30, size=(480, 270)), tmp_path, 1)
    some, every = (
        cli("replay", *short.replay_arguments, "--db", tmp_path / name, *how, "--json").json
        for name, *how in (["some.db"], ["every.db", "--every-frame"])
    )
    assert 3 <= some["frames"] <= 8 and every["frames"] == 30

    with reading(tmp_path / "some.db") as db:
        (flight,) = records.flights(db)
        scene = Scene.of(flight, records.read_log(db, flight.id), None)
    with closing(VideoFile(short.video)) as video:
        features = with_features(scene, video).log.sightings
    assert np.bincount(features["track"]).max() == some["frames"]


def test_fusion_beats_the_one_picture_methods(cli, recording, replayed):
    errors = [
        row["mean_m"]
        for row in cli("methods", replayed[0], recording.trees, "--json").json.values()
    ]
    no_attitude, bare, canopy, _, ours = errors
    assert min(no_attitude, bare) > canopy > ours


def test_image_features_measure_the_latency(cli, recording, replayed, tmp_path):
    arguments = replayed[0], "--video", recording.video, "--out", tmp_path / "camera.toml"
    assert cli("calibrate", "mount", *arguments, "--json").json["tracks"] > 50
    assert Camera.load(tmp_path / "camera.toml").latency_s == pytest.approx(0.12, abs=0.015)


def test_wrong_inputs_get_one_line_and_store_nothing(cli, recording, tmp_path):
    text, gone = tmp_path / "notes.txt", tmp_path / "gone"
    text.write_text("Not what was asked for.\n" * 20)
    gimbal, square = tmp_path / "gimbal.toml", tmp_path / "square.toml"
    SURVEY.camera.model_copy(update={"mount": "gimbal"}).save(gimbal)
    SURVEY.camera.model_copy(update={"height": 960}).save(square)
    (tmp_path / "cut.mp4").write_bytes(recording.video.read_bytes()[:5000])
    cases = [
        *(({field: gone}, "gone") for field in ("video", "telemetry", "dem", "camera")),
        *(({field: text}, "notes.txt") for field in ("video", "telemetry", "dem", "camera")),
        ({"video": tmp_path / "cut.mp4"}, "cut off"),
        ({"telemetry": recording.video}, ".tlog"),
        ({"dem": write_dem(tmp_path / "elsewhere.tif")}, "does not cover"),
        ({"camera": gimbal}, "no gimbal attitude"),
        ({"camera": square}, "another shape"),
        ({"start": recording.start.replace(year=2026)}, "check --start"),
        ({"start": recording.start.replace(tzinfo=None)}, "no time zone"),
    ]
    for change, cause in cases:
        ran = cli(
            "replay", *replace(recording, **change).replay_arguments, "--db", tmp_path / "f.db"
        )
        assert (ran.code, cause in ran.error, len(ran.error.splitlines())) == (1, True, 1), (
            ran.error
        )
    assert not (tmp_path / "f.db").exists()


def test_another_programs_database_is_left_alone(cli, recording, tmp_path):
    other = sqlite3.connect(tmp_path / "other.db")
    other.execute("CREATE TABLE accounts (name)")
    other.close()
    before = (tmp_path / "other.db").read_bytes()
    assert (
        "not a Wiltscout"
        in cli("replay", *recording.replay_arguments, "--db", tmp_path / "other.db").error
    )
    assert (tmp_path / "other.db").read_bytes() == before

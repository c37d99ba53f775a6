import shutil
from datetime import timedelta

import numpy as np
import pytest

from wiltscout.errors import InputError
from wiltscout.geometry.dem import Dem
from wiltscout.inference.boxes import Boxes
from wiltscout.inference.detector import Detector
from wiltscout.inference.model import Model
from wiltscout.replay import replay
from wiltscout_tools.simulator.recording import write_recording, write_tlog
from wiltscout_tools.simulator.survey import Survey


class Blind(Detector):
    def __init__(self):
        self.model = Model.load()

    def stream(self, jobs, *_):
        return ((tag, Boxes.from_rows(np.empty((0, 6)))) for tag, *_ in jobs)


@pytest.fixture(scope="module", params=["fixed", "gimbal"])
def filmed(request, tmp_path_factory):
    survey = Survey(
        seed=6, size=(320, 180), fps=5, mount=request.param, lines=2, line_m=50, ground_s=60
    )
    return survey, write_recording(survey, tmp_path_factory.mktemp("start"))


def replayed(filmed, tmp_path, slip_s, log=None):
    """The flight, and how late the start that it used is."""
    survey, files = filmed
    given = None if slip_s is None else files.start + timedelta(seconds=slip_s)
    inputs = files.video, given, log or files.telemetry, survey.camera, Dem(files.dem)
    starts_s = []
    flight = replay(*inputs, tmp_path / "f.db", Blind(), on_start=starts_s.append)
    return flight, starts_s[0] - files.start.timestamp()


@pytest.mark.parametrize("slip_s", [None, 0, 0.2, -1.5, 21, -58, 9 * 3600])
def test_the_start_is_found_whatever_is_given(filmed, tmp_path, slip_s):
    flight, late_s = replayed(filmed, tmp_path, slip_s)
    assert abs(late_s) < 0.05
    assert any(warning.code == "start" for warning in flight.warnings) == bool(slip_s)
    assert flight.camera.latency_s == pytest.approx(0.2 if slip_s == 0.2 else 0, abs=0.05)


def test_another_flights_log_is_refused(filmed, tmp_path):
    other = Survey(seed=7, mount=filmed[0].mount, lines=1, line_m=150, speed_m_s=3)
    with pytest.raises(InputError, match="--start"):
        replayed(filmed, tmp_path, None, write_tlog(other, tmp_path / "other.tlog"))


def test_scan_takes_a_video_with_the_autopilots_log(cli, filmed, tmp_path):
    files = filmed[1]
    (tmp_path / "card").mkdir()
    shutil.copy(files.video, tmp_path / "card")
    common = "scan", tmp_path / "card", "--dem", files.dem, "--db", tmp_path / "f.db", "--json"
    assert "no .SRT beside it" in cli(*common).error
    done = cli(*common, "--telemetry", files.telemetry, "--camera", files.camera).json
    assert done["scanned"] == 1 and done["flights"][0]["frames"] > 10
    again = cli(*common, "--telemetry", files.telemetry, "--camera", files.camera).json
    assert (again["scanned"], again["already_scanned"]) == (0, 1)

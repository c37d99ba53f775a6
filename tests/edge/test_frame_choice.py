from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wiltscout.frame_choice import FrameChooser
from wiltscout.geometry.camera import Camera
from wiltscout.geometry.pose import Pose, Unknown

# From 60 m it sees 48 m along its short side, so a new view is 4 m on.
CAMERA = Camera(width=1280, height=720, fx=900, fy=900, cx=640, cy=360, mount="gimbal")


def flying(speed=0.0, turn_deg_s=0.0, lon=127.0):
    def pose_at(time_s):
        attitude = Rotation.from_euler("ZY", [turn_deg_s * time_s, -90], degrees=True).as_quat()
        east = lon + speed * time_s / 55_660
        return Pose(60.0, (east + 180) % 360 - 180, 500.0, tuple(attitude))

    return pose_at


def taken_s(pose_at, fps=30, range_m=60.0):
    chooser = FrameChooser(CAMERA)
    return [s for s in np.arange(0, 20, 1 / fps) if chooser.takes(s, pose_at(s), range_m)]


@pytest.mark.parametrize(
    ("pose_at", "range_m", "gap_s"),
    [
        (flying(speed=20), 60, 0.2),
        (flying(speed=20), 120, 0.4),
        (flying(speed=20, lon=179.999), 60, 0.2),
        (flying(speed=8), 60, 0.5),
        (flying(turn_deg_s=9.6), 60, 0.4),
        (flying(turn_deg_s=180), 60, 0.1),
        (flying(), 60, 1.0),
        (lambda time_s: Unknown("no fix"), 60, 0.25),
        (lambda time_s: Pose(60.0, 127.0, 500.0, None), 60, 0.25),
    ],
)
def test_frames_are_as_far_apart_as_the_view_takes_to_move(pose_at, range_m, gap_s):
    times_s = taken_s(pose_at, range_m=range_m)
    assert times_s[0] == 0 and len(times_s) >= 20
    assert np.diff(times_s) == pytest.approx(gap_s, abs=0.034)


def test_the_last_frame_before_a_hole_is_taken_if_it_is_the_nearer():
    chooser, pose_at = FrameChooser(CAMERA), flying(speed=8)
    times_s = [0, 0.1, 0.3, 1.0, 1.1, 2.0, 2.1]
    taken = [s for s, next_s in pairwise(times_s) if chooser.takes(s, pose_at(s), 60, next_s)]
    assert taken == [0, 0.3, 1.0, 1.1, 2.0]
    assert chooser.hole_s() == pytest.approx(1.25 * 0.5, abs=0.01)


def test_a_slow_camera_loses_no_frame():
    assert len(taken_s(flying(speed=20), fps=4)) == 80
    assert len(taken_s(flying(), fps=1.25)) == 25

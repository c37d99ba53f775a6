"""A flight's log set in its terrain: what fusion, coverage and calibration all start from."""

from functools import cached_property
from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from wiltscout.flight import Flight, FlightLog, columns
from wiltscout.geometry.camera import Camera
from wiltscout.geometry.local import LocalFrame
from wiltscout.geometry.terrain import FlatGround, Relief, Terrain
from wiltscout.locating.adjustment import Corrections, Doubts
from wiltscout.locating.policy import policy_of
from wiltscout.locating.trajectory import Trajectory, has_position, is_oriented
from wiltscout.locating.triangulation import Canopy
from wiltscout.locating.video_tracks import guessed_range_m, rays_and_sizes

CROWN_HEIGHT_SPREAD = 0.35  # of the canopy's height
UNKNOWN_ZERO_M = 40.0  # one standard deviation of a guessed altitude
LONGEST_SPAN_S = 2.0  # that one frame may stand for
LOOK_M = 1.0  # a camera that has neither moved this far
LOOK_DEG = 3.0  # nor turned this much has no new view,
HOVER_LOOK_S = 2.0  # but for what the wind does in this time
EDGE_SHARE = 0.004  # of the frame's width: a box this near the edge is taken as cut by it
CROWNS_AT_ONCE = 500  # bounds the memory of `chances_s`


class UsableLooks(NamedTuple):
    """One usable, oriented frame of each look."""

    frames: np.ndarray
    weights_s: np.ndarray  # of all the frames that it stands for


def terrain_for(flight: Flight, relief: Relief | None, lat: float, lon: float) -> Terrain:
    """An offset at take-off beyond the DEM's own error is the altitude's, and is taken out."""
    offset_m = flight.take_off_offset_m or 0.0
    is_real = relief is not None and abs(offset_m) > 2 * relief.error_m + 2
    return Terrain(relief, LocalFrame(lat, lon), offset_m if is_real else 0.0)


class Scene:
    """A flight that has a camera, with its log and its terrain."""

    def __init__(self, flight: Flight, log: FlightLog, terrain: Terrain) -> None:
        assert flight.camera, "only a flight with a camera has rays"
        self.flight = flight
        self.camera = flight.camera
        self.policy = policy_of(flight)
        self.log = log
        self.terrain = terrain

    @classmethod
    def of(cls, flight: Flight, log: FlightLog, relief: Relief | None) -> "Scene":
        """With no `relief`, the ground is taken to be flat."""
        placed = log.frames[has_position(log.frames)]
        if not len(placed):
            return cls(flight, log, terrain_for(flight, None, 0, 0))
        if relief is None:
            range_m = guessed_range_m(float(np.median(placed["above_home_m"])), flight.canopy_m)
            relief = FlatGround(float(np.median(placed["alt_msl_m"])) - range_m - flight.canopy_m)
        middle = placed[len(placed) // 2]
        return cls(flight, log, terrain_for(flight, relief, middle["lat"], middle["lon"]))

    def with_camera(self, camera: Camera) -> "Scene":
        return Scene(self.flight.changed(camera=camera), self.log, self.terrain)

    @cached_property
    def trajectory(self) -> Trajectory:
        late_s = self.camera.latency_s - self.flight.recorded_latency_s
        oriented = self.log.frames[is_oriented(self.log.frames)]
        return Trajectory(oriented, self.terrain.frame, late_s if self.policy.latency_s else 0.0)

    @cached_property
    def is_posed(self) -> np.ndarray:
        """For each frame. A changed latency leaves those at one end of the flight with no pose."""
        posed = is_oriented(self.log.frames)
        return posed & self.trajectory.reaches(self.log.frames["time_s"]) if posed.any() else posed

    @property
    def is_flat(self) -> bool:
        return isinstance(self.terrain.relief, FlatGround)

    @property
    def canopy(self) -> Canopy:
        height_m = self.flight.canopy_m
        error_m = min(self.terrain.error_m, FlatGround.error_m)
        return Canopy(self.terrain, height_m, hypot(CROWN_HEIGHT_SPREAD * height_m, error_m))

    @property
    def doubts(self) -> Doubts:
        canopy_m = 1.5 * self.canopy.spread_m
        if not self.flight.altitude_zero_known:
            canopy_m = hypot(canopy_m, UNKNOWN_ZERO_M)
        # Over ground that is only taken to be flat, a hill would pass for the barometer's error.
        barometer = 0.0 if self.is_flat else self.policy.barometer
        return Doubts(self.policy.mount_deg, self.policy.latency_s, barometer, canopy_m)

    def viewpoints(self, times_s: np.ndarray) -> tuple[np.ndarray, Rotation]:
        """The camera's position and `ned_from_camera`."""
        origins, ned_from_mount = self.trajectory.at(times_s)
        return origins, ned_from_mount * self.camera.mount_from_camera

    def rays_and_sizes(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the sightings at these indices, whatever the size of their frames."""
        sizes = columns(self.log.frames, "width", "height")[self.frame_rows[chosen]]
        corners = columns(self.log.sightings[chosen], "x1", "y1", "x2", "y2")
        corners *= np.tile([self.camera.width, self.camera.height] / sizes, 2)
        return rays_and_sizes(self.camera, corners)

    @cached_property
    def frame_rows(self) -> np.ndarray:
        """For each sighting, the index of its frame."""
        return np.searchsorted(self.log.frames["frame"], self.log.sightings["frame"])

    @cached_property
    def spans_s(self) -> np.ndarray:
        """The time that each frame stands for."""
        return self._shared_out(self.log.frames["time_s"])

    @cached_property
    def weights_s(self) -> np.ndarray:
        """What each frame counts for, so that neither the frame rate nor a hover sways a vote."""
        return self._shared_out(self._progress_s)

    @cached_property
    def look_of(self) -> np.ndarray:
        """For each frame, a number that it shares with those that show nothing new."""
        if not self.policy.look_s:
            return np.arange(len(self.log.frames))
        return np.floor(self._progress_s / self.policy.look_s + 1e-6).astype(np.int64)

    @cached_property
    def _progress_s(self) -> np.ndarray:
        """Time, on a clock that runs slowly while the view stands still."""
        frames = self.log.frames
        steps_s = np.diff(frames["time_s"])
        if is_oriented(frames).any():
            moved_m, turned_deg = self.trajectory.steps(frames["time_s"])
            looks = moved_m / LOOK_M + turned_deg / LOOK_DEG + steps_s / HOVER_LOOK_S
            slowed_s = np.minimum(steps_s, looks * self.policy.look_s)
            steps_s = np.where(is_oriented(frames)[1:], slowed_s, steps_s)
        return np.r_[frames["time_s"][:1], steps_s].cumsum()

    def _shared_out(self, clock_s: np.ndarray) -> np.ndarray:
        """Each gap goes half to the frame before it and half to the one after."""
        shares_s = self.log.is_read.astype(float)
        if self.policy.look_s and np.count_nonzero(shares_s) > 1:
            gaps_s = np.minimum(np.diff(clock_s[self.log.is_read]), LONGEST_SPAN_S)
            gaps_s = np.pad(gaps_s, 1, "edge")
            shares_s[self.log.is_read] = (gaps_s[1:] + gaps_s[:-1]) / 2
        return np.maximum(shares_s, 1e-9)

    @cached_property
    def usable_looks(self) -> UsableLooks:
        frames = self.log.frames
        rows = np.flatnonzero(self.is_posed & frames["usable"] & self.log.is_read)
        _, first, look, counts = np.unique(self.look_of[rows], True, True, True)
        weights_s = np.bincount(look, self.weights_s[rows], len(first))
        return UsableLooks(frames[rows[first + counts // 2]], weights_s)

    def chances_s(
        self,
        corrections: Corrections,
        points: np.ndarray,
        margins_m: np.ndarray,
        reach_m: np.ndarray,
    ) -> np.ndarray:
        """The weight of the usable frames that showed each point with its margin, within reach."""
        frames, weights_s = self.usable_looks
        chances_s = np.zeros(len(points))
        if not len(frames):
            return chances_s
        times_s = frames["time_s"]
        origins, ned_from_camera = corrections.applied(times_s, *self.viewpoints(times_s))
        cameras = cKDTree(origins)
        size = np.array([self.camera.width, self.camera.height])
        for start in range(0, len(points), CROWNS_AT_ONCE):
            chosen = slice(start, start + CROWNS_AT_ONCE)
            near = cameras.query_ball_point(points[chosen], reach_m[chosen])
            crown = start + np.repeat(np.arange(len(near)), [len(looks) for looks in near])
            look = np.concatenate(near).astype(int)
            ahead = np.einsum("nij,ni->nj", ned_from_camera[look], points[crown] - origins[look])
            margin = (self.camera.fx * margins_m[crown] / np.maximum(ahead[:, 0], 1))[:, None]
            margin += EDGE_SHARE * self.camera.width
            pixels = self.camera.project(ahead)
            is_whole = ((pixels > margin) & (pixels < size - margin)).all(axis=1)
            chances_s += np.bincount(crown, weights_s[look] * is_whole, len(points))
        return chances_s

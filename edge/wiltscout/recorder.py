"""Records one flight: pictures with poses and boxes in, sightings and trees out."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wiltscout.errors import InputError
from wiltscout.finishing import finish
from wiltscout.flight import FRAME, SIGHTING, Flight, FlightLog, Tree, pose_columns
from wiltscout.geometry import quaternions
from wiltscout.geometry.camera import Camera
from wiltscout.geometry.dem import Dem
from wiltscout.geometry.dem_copy import DemCopy
from wiltscout.geometry.pose import Pose, Unknown
from wiltscout.geometry.terrain import Terrain
from wiltscout.inference.boxes import Boxes
from wiltscout.locating.agreement import PROFILE_WARNING
from wiltscout.locating.policy import policy_of
from wiltscout.locating.portraits import Portraits
from wiltscout.locating.provisional import ProvisionalTrees
from wiltscout.locating.scene import EDGE_SHARE, Scene, terrain_for
from wiltscout.locating.tracks import Tracks
from wiltscout.locating.trajectory import has_position
from wiltscout.locating.video_tracks import (
    LONGEST_S,
    LOST_S,
    USUAL_RANGE_M,
    Tracker,
    Viewpoint,
    guessed_range_m,
    rays_and_sizes,
)
from wiltscout.picture import Picture
from wiltscout.quality import picture_fault
from wiltscout.store.database import Store
from wiltscout.store.write_queue import Commit, WriteQueue
from wiltscout.utc import iso

log = logging.getLogger(__name__)

COMMIT_S = 0.4  # with the commit itself, a power cut costs under a second
PHOTO_COMMIT_S = 1.0  # of the wall's time, not the photos'
PLACE_S = 2.0
MIN_RANGE_M = 10.0
MIN_DOWNWARD = 0.35  # the sine of 20 degrees


class Exposure(NamedTuple):
    """A picture with its pose. `time_s` must rise from one to the next; its zero is free."""

    time_s: float
    picture: Picture
    pose: Pose | Unknown
    unix_s: float | None = None
    name: str | None = None  # its file, as `FileName` reads it
    fault: str | None = None  # why its ground does not count as surveyed


class Recorder:
    """Stores a flight as its exposures come.

    `on_tree` hears of each new tree of a video, a few seconds after it leaves the view.
    A live flight never waits for the disk, and what cannot be written stays in the `backlog`.
    """

    def __init__(
        self,
        store: Store,
        flight: Flight,
        dem: Dem | None,
        on_tree: Callable[[Tree], None] = lambda tree: None,
        is_live: bool = False,
    ) -> None:
        assert flight.camera, "only a flight with a camera is recorded"
        self.store = store
        self.flight = flight
        self.dem = dem
        self.counts = Counter(flight.counts)
        self.backlog = WriteQueue(store)
        self.add_s = 0.0  # the time that the last frame took
        self.picture_fault: str | None = None  # of the last frame
        self._on_tree = on_tree
        self._is_live = is_live
        self._policy = policy_of(flight)
        self._camera: Camera = flight.camera
        self._mount_from_camera = flight.camera.mount_from_camera.as_matrix()
        self._terrain: Terrain | None = None
        self._dem_copy: DemCopy | None = None
        self._tracker = Tracker(flight)
        self._portraits = Portraits(flight)
        self._trees = ProvisionalTrees()
        self._announced = ""
        self._range_m = USUAL_RANGE_M
        self._frames: list[tuple] = []  # not yet committed, like the sightings
        self._sightings: list[np.ndarray] = []
        self._recent: deque[FlightLog] = deque()  # reaches back to the oldest open track
        self._was_open = np.empty(0, int)
        self._placed_before = 0
        self._frame_count = 0
        self._track_count = 0
        self._zero_s: float | None = None
        self._ranged_s = -np.inf
        self._added_s = 0.0
        self._committed_s = 0.0
        self._placed_s = 0.0
        self.commit()

    def resume(self, stored: FlightLog) -> None:
        """Number on from a photo flight's stored log. Times are then on its frames' scale."""
        self._frame_count = int(stored.frames["frame"].max(initial=-1)) + 1
        self._track_count = int(stored.sightings["track"].max(initial=-1)) + 1
        self._zero_s = 0.0

    def gsd_m(self, exposure: Exposure) -> float:
        """The metres that a pixel covers at the crowns; the last known if there is no pose."""
        if exposure.time_s >= self._ranged_s + self._policy.rescale_s:
            self._ranged_s = exposure.time_s
            if isinstance(exposure.pose, Pose):
                self._range_m = self._depth_m(exposure.pose) or self._range_m
        return self._range_m / self._camera_for(exposure.picture).fx

    def gsd_at(self, exposure: Exposure, pixels: np.ndarray) -> np.ndarray:
        """The metres that each of `pixels` [n, 2] covers at the canopy; NaN if it is not known."""
        viewpoint = self._viewpoint(exposure.pose)
        if not (viewpoint and self.dem and self.flight.altitude_zero_known):
            return np.full(len(pixels), np.nan)
        camera = self._camera_for(exposure.picture)
        return self._depths_m(viewpoint, pixels) / camera.fx

    def add(self, exposure: Exposure, boxes: Boxes) -> None:
        began_s = time.monotonic()
        if self._zero_s is None:
            self._zero_s = exposure.time_s
        time_s = exposure.time_s - self._zero_s
        viewpoint = self._viewpoint(exposure.pose)
        self._add_sightings(exposure.picture, time_s, viewpoint, boxes)
        self._add_frame(exposure, time_s, viewpoint)
        self._added_s = time_s
        # Provisional trees are made with the commits, so those keep the flight's own time.
        is_tracked = self._policy.tracks_while_recording
        now_s = time_s if is_tracked else began_s
        if now_s >= self._committed_s + (COMMIT_S if is_tracked else PHOTO_COMMIT_S):
            self._committed_s = now_s
            self.commit()
        self.add_s = time.monotonic() - began_s

    def _add_frame(self, exposure: Exposure, time_s: float, viewpoint: Viewpoint | None) -> None:
        picture = exposure.picture
        pose = exposure.pose
        fault = pose.reason if isinstance(pose, Unknown) else None if viewpoint else "no attitude"
        scale = self._range_m / self._camera_for(picture).fx / self.flight.model.gsd_m
        self.picture_fault = picture_fault(picture, scale)
        fault = fault or exposure.fault or self.picture_fault
        unix_s = np.nan if exposure.unix_s is None else exposure.unix_s
        row = (self._frame_count, *picture.size, not fault, time_s, unix_s, *pose_columns(pose))
        self._frames.append((*row, fault, exposure.name))
        if exposure.unix_s and not self.flight.started_at:
            self.flight = self.flight.changed(started_at=iso(unix_s - time_s))
        self._frame_count += 1
        self.counts["frames"] += 1
        if fault:
            self.counts[fault] += 1

    def _add_sightings(
        self, picture: Picture, time_s: float, viewpoint: Viewpoint | None, boxes: Boxes
    ) -> None:
        camera = self._camera_for(picture)
        # A cut box's centre is not its crown's.
        margin = max(EDGE_SHARE * camera.width, 2)
        is_whole = (boxes.corners[:, :2] > margin) & (boxes.corners[:, 2:] + margin < picture.size)
        boxes = boxes[is_whole.all(axis=1)]
        sightings = np.empty(len(boxes), SIGHTING)
        sightings["frame"] = self._frame_count
        sightings["box"] = np.arange(len(boxes))
        if self._policy.tracks_while_recording:
            rays, sizes = rays_and_sizes(camera, boxes.corners)
            tracks = self._tracker.step(self._frame_count, time_s, rays, sizes, viewpoint)
        else:
            tracks = self._track_count + sightings["box"]
        if len(boxes):
            self._track_count = max(self._track_count, int(tracks.max()) + 1)
            sightings["track"] = tracks
            sightings["label"] = boxes.label
            sightings["confidence"] = boxes.confidence
            sightings["x1"], sightings["y1"], sightings["x2"], sightings["y2"] = boxes.corners.T
            self._sightings.append(sightings)
            self._portraits.offer(picture, sightings, time_s - self._added_s)

    def commit(self) -> None:
        """Hand what is new to the store. Call it too when frames stop coming."""
        sightings = np.concatenate([np.empty(0, SIGHTING), *self._sightings])
        new = FlightLog(np.array(self._frames, FRAME), sightings)
        self._frames = []
        self._sightings = []
        trees = []
        terrain = None
        try:
            if not self._policy.tracks_while_recording:
                self._portraits.release(sightings["track"])
            elif len(new.frames):
                terrain = self._copy_dem(new.frames[has_position(new.frames)])
                trees = self._place(new)
        finally:  # the sightings are the facts, and settling can still make their trees
            self.flight = self.flight.changed(counts=dict(self.counts))
            portraits = self._portraits.take_changes()
            self.backlog.add(Commit(self.flight, new, trees, portraits, terrain))
        self.backlog.push(wait=not self._is_live)

    def flush(self) -> None:
        """Commit, and wait until it is on the disk."""
        self.commit()
        self.backlog.flush()

    def finish(self) -> Flight:
        """Flush and settle. If this is skipped, `finishing.finish_pending` does it later."""
        self.flush()
        self.flight = finish(self.store, self.flight, None if self._dem_copy else self.dem)
        return self.flight

    def warn(self, code: str, text: str) -> None:
        """Log it once, and keep it with the flight."""
        if all(warning.code != code for warning in self.flight.warnings):
            log.warning("%s", text)
            self.flight = self.flight.warned(code, text)

    def _copy_dem(self, placed: np.ndarray) -> DemCopy | None:
        """The terrain that these frames add to what the flight carries."""
        if not (dem := self.dem) or not len(placed):
            return None
        self._dem_copy = self._dem_copy or DemCopy.empty(dem, placed["lat"][0], placed["lon"][0])
        with suppress(InputError):  # finishing tries again, and says what is wrong
            self._dem_copy.extend(placed, lambda: dem)
        return self._dem_copy.take_unsaved()

    def _place(self, batch: FlightLog) -> list[Tree]:
        """Provisional trees from the tracks that have ended since the last time."""
        self._recent.append(batch)
        now_s = batch.frames["time_s"][-1]
        if now_s < self._placed_s + PLACE_S:
            return []
        unplaced = np.r_[self._was_open, np.arange(self._placed_before, self._track_count)]
        self._was_open = self._tracker.open
        self._placed_before = self._track_count
        self._placed_s = now_s
        ended = np.setdiff1d(unplaced, self._was_open)
        pictured = self._portraits.release(ended)
        trees = []
        if pictured:
            frames = np.concatenate([part.frames for part in self._recent])
            sightings = np.concatenate(
                [part.sightings[np.isin(part.sightings["track"], ended)] for part in self._recent]
            )
            terrain = self._terrain or terrain_for(self.flight, None, 0, 0)
            trees = self._trees.add(
                Tracks(Scene(self.flight, FlightLog(frames, sightings), terrain), pictured)
            )
        while self._recent[0].frames["time_s"][-1] < now_s - LONGEST_S - LOST_S:
            self._recent.popleft()
        for tree in sorted(trees, key=lambda tree: tree.id):
            if tree.id > self._announced:
                self._announced = tree.id
                self._on_tree(tree)
        if self._trees.profile_is_suspect:
            self.warn(
                "profile", f"{PROFILE_WARNING}: run `wiltscout calibrate mount` after landing."
            )
        return trees

    def _camera_for(self, picture: Picture) -> Camera:
        if picture.size != (self._camera.width, self._camera.height):
            assert self.flight.camera
            self._camera = self.flight.camera.scaled(*picture.size)
        return self._camera

    def _viewpoint(self, pose: Pose | Unknown) -> Viewpoint | None:
        if isinstance(pose, Unknown):
            return None
        if self._terrain is None:
            self.flight = self.flight.changed(altitude_source=pose.source)
            self._terrain = terrain_for(self.flight, self.dem, pose.lat, pose.lon)
        if pose.ned_from_mount is None:
            return None
        ned_from_camera = quaternions.matrix(pose.ned_from_mount) @ self._mount_from_camera
        origin = self._terrain.frame.ned(pose.lat, pose.lon, pose.alt_msl_m)
        return Viewpoint(origin, ned_from_camera, self._terrain)

    def _depth_m(self, pose: Pose) -> float | None:
        """How far the canopy lies along the optical axis, over the middle of the picture."""
        if not (viewpoint := self._viewpoint(pose)):
            return None
        if self._tracker.depth_m and not (self.dem and self.flight.altitude_zero_known):
            return max(self._tracker.depth_m, MIN_RANGE_M)
        if not self.dem:
            below_m = guessed_range_m(pose.above_home_m, self.flight.canopy_m)
            return below_m / max(viewpoint.ned_from_camera[2, 0], MIN_DOWNWARD)
        camera = self._camera
        spread = np.array([[2, 2], [1, 1], [3, 1], [1, 3], [3, 3]]) / 4
        depths = self._depths_m(viewpoint, spread * [camera.width, camera.height])
        depths = depths[~np.isnan(depths)]
        return max(float(np.median(depths)), MIN_RANGE_M) if len(depths) else None

    def _depths_m(self, viewpoint: Viewpoint, pixels: np.ndarray) -> np.ndarray:
        """How far the canopy that each pixel shows lies along the optical axis, by the DEM."""
        rays = self._camera.rays(pixels)
        ranges = viewpoint.terrain.range_m(
            viewpoint.origin, rays @ viewpoint.ned_from_camera.T, self.flight.canopy_m
        )
        return ranges * rays[:, 0]

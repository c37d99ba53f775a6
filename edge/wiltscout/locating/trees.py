"""Whether a crown is a sick tree, and how far off its pin may be."""

from dataclasses import replace
from math import hypot, radians, sqrt, tan
from typing import NamedTuple

import numpy as np

from wiltscout.flight import SightingKey, Tree
from wiltscout.inference.card import ModelCard
from wiltscout.locating.adjustment import Corrections, Solution
from wiltscout.locating.crowns import Crown
from wiltscout.locating.scene import Scene
from wiltscout.locating.tracks import Track, Tracks
from wiltscout.locating.trajectory import has_position
from wiltscout.locating.video_tracks import USUAL_RANGE_M
from wiltscout.utc import iso

SIGHTING_SHARE = 0.3  # of the model's threshold: fainter boxes are not kept
WELL_SEEN_SHARE = 0.8  # of the threshold, which is enough for a crown that is always there
WELL_SEEN_S = 1.0  # a crown that was seen for this long is half way to needing only that
FRESH_VIEW_S = 0.6  # the most that one more view can add to that time
REACH_SLACK = 1.02  # keeps the furthest frame that saw a crown among those that could have
CENTRE_SIGMA = 0.07  # of a crown's width: how well a box marks its centre
MAX_RADIUS_OFF_DEM_M = 25.0
UNKNOWN_TILT_DEG = 30.0  # a multicopter's lean in wind
LEGAL_CEILING_M = 120.0
MAX_PORTRAITS = 4


class FoundTree(NamedTuple):
    """A tree that has no id yet, with the tracks that show it."""

    tree: Tree
    tracks: list[Track]

    @property
    def portraits(self) -> list[SightingKey]:
        """The sightings that show it best, best first."""
        ranked = sorted((each for track in self.tracks for each in track.best), reverse=True)
        return [each.key for each in ranked[:MAX_PORTRAITS] if each.has_portrait]


def least_confidence(card: ModelCard) -> float:
    """The faintest box that is kept as a sighting."""
    return card.confidence * SIGHTING_SHARE


def tree_id(flight: str, number: int) -> str:
    return f"{flight}-{number:05d}"


def radius_m(covariance: np.ndarray, crown_m: float = 0.0) -> float:
    """The circle that holds 95% of a normal error with this covariance, [north, east, ...]."""
    minor, major = np.linalg.eigvalsh(covariance[:2, :2]) + (CENTRE_SIGMA * crown_m) ** 2
    # From 1.96 sigma along a line to 2.45 for a circle; within 1% between.
    return float(sqrt(major) * (1.96 + 0.488 * (minor / major) ** 1.5))


def chances_s(
    scene: Scene, corrections: Corrections, solution: Solution, crowns: list[Crown]
) -> np.ndarray:
    """The weight of the frames that surely showed each crown, wherever within its error it is."""
    points = solution.points
    covariances = solution.covariances
    doubts_m = np.sqrt(covariances[:, 0, 0] + covariances[:, 1, 1])
    widths_m = np.array([crown.width_m for crown in crowns])
    reach_m = REACH_SLACK * np.array([crown.reach_m for crown in crowns])
    found_s = scene.chances_s(corrections, points, np.maximum(widths_m / 2, doubts_m), reach_m)
    # With neither ground nor parallax to give its range, no other frame is known to have shown it.
    is_adrift = np.isnan(scene.terrain.alt_msl_m(points))
    is_adrift &= np.sqrt(covariances[:, 2, 2]) > MAX_RADIUS_OFF_DEM_M
    return np.where(is_adrift, 0, found_s)


def placed_tree(
    scene: Scene, crown: Crown, point: np.ndarray, covariance: np.ndarray, chance_s: float
) -> FoundTree | None:
    """None if the evidence falls short."""
    if not (tree := _judged(scene, crown.tracks, chance_s)):
        return None
    error_m = radius_m(covariance, crown.width_m)
    if error_m > MAX_RADIUS_OFF_DEM_M and np.isnan(scene.terrain.alt_msl_m(point)):
        tree = replace(tree, unlocated="off the DEM, and seen from too few angles")
    else:
        lat, lon = map(float, scene.terrain.frame.lat_lon(point))
        top_m = float(-point[2] - scene.terrain.offset_m)
        tree = replace(
            tree, lat=lat, lon=lon, alt_msl_m=top_m, error_m=error_m, crown_m=crown.width_m
        )
    return FoundTree(tree, crown.tracks)


def unplaced_trees(tracks: Tracks) -> dict[int, FoundTree]:
    """By row, from the tracks that have no ray: under the aircraft if its place is known."""
    scene = tracks.scene
    found = {}
    for row in np.setdiff1d(np.arange(len(tracks.rows)), tracks.placeable).tolist():
        own = tracks.sightings_of(row)
        rows = scene.frame_rows[own]
        chance_s = scene.weights_s[rows[0] : rows[-1] + 1].sum()
        if not (tree := _judged(scene, [tracks.rows[row]], chance_s)):
            continue
        frames = scene.log.frames[rows]
        if (is_placed := has_position(frames)).any():
            tree = _under_aircraft(scene, tree, own[is_placed], frames[is_placed])
        else:
            tree = replace(tree, unlocated=frames["fault"][len(frames) // 2] or "no pose")
        found[row] = FoundTree(tree, [tracks.rows[row]])
    return found


def _under_aircraft(scene: Scene, tree: Tree, sightings: np.ndarray, frames: np.ndarray) -> Tree:
    """With no attitude, the radius takes in every heading and a steep lean."""
    rays, _ = scene.rays_and_sizes(sightings)
    if scene.camera.mount == "fixed":
        downward = scene.camera.mount_from_camera.apply(rays)[:, 2]
    else:
        downward = rays[:, 0]
    frame = frames[downward.argmax()]
    under = scene.terrain.frame.north_east(frame["lat"], frame["lon"])
    height_m = frame["alt_msl_m"] - float(scene.terrain.alt_msl_m(under))
    height_m = LEGAL_CEILING_M if np.isnan(height_m) else max(height_m, USUAL_RANGE_M / 2)
    off_nadir = min(np.arccos(downward.max()) + radians(UNKNOWN_TILT_DEG), radians(80))
    error_m = hypot(height_m * tan(off_nadir), 2.45 * frame["horizontal_m"])
    return replace(tree, lat=float(frame["lat"]), lon=float(frame["lon"]), error_m=error_m)


def _judged(scene: Scene, tracks: list[Track], chance_s: float) -> Tree | None:
    """A tree with no place yet. Its confidence is the mean over the frames that showed the place,
    with a miss as zero."""
    card = scene.flight.model
    policy = scene.policy
    views = sum(track.views for track in tracks)
    if views < policy.min_sightings or sum(t.duration_s for t in tracks) < policy.min_seen_s:
        return None
    votes = np.sum([track.votes for track in tracks], axis=0)
    weight_s = sum(track.weight_s for track in tracks)
    confidence = float(votes.sum() / max(chance_s, weight_s))
    seen_s = min(weight_s, FRESH_VIEW_S * (views - 1))
    share = WELL_SEEN_SHARE + (1 - WELL_SEEN_SHARE) * WELL_SEEN_S / (WELL_SEEN_S + seen_s)
    needed = share * card.confidence
    # A crown that was clear for a while, but mostly missed, is worth a person's look too.
    is_ever_clear = any(
        track.votes.sum() >= card.confidence * track.weight_s
        and track.duration_s >= policy.min_seen_s
        and track.views >= policy.min_sightings
        for track in tracks
    )
    if confidence < share * card.possible_confidence and not is_ever_clear:
        return None
    best = max(each for track in tracks for each in track.best)
    return Tree(
        id="",
        flight=scene.flight.id,
        label=card.labels[int(votes.argmax())],
        confidence=confidence,
        views=views,
        seen_at=iso(min(tracks, key=lambda track: track.first_frame).unix_s),
        frame=best.key.frame,
        box=best.key.box,
        possible=confidence < needed,
    )

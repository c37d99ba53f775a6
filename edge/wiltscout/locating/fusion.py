"""From a flight's tracks to crowns: adjust, join the tracks that agree, and adjust again."""

from typing import NamedTuple

import numpy as np

from wiltscout.locating.adjustment import Corrections, Doubts, Solution
from wiltscout.locating.crowns import Crown, CrownGrid, PlacedTrack
from wiltscout.locating.tracks import Tracks
from wiltscout.locating.triangulation import Rays

ROUNDS = 3


class Fusion(NamedTuple):
    crowns: list[Crown]
    solution: Solution  # has a point for each crown
    corrections: Corrections


def fuse(tracks: Tracks, doubts: Doubts | None = None) -> Fusion:
    """Needs a track that can be placed."""
    adjustment = tracks.adjustment(doubts)
    crown_of_track = np.arange(len(tracks.placeable))
    solution = adjustment.solve(tracks.track_of)
    for _ in range(ROUNDS):
        # Every track is placed alone again, so that a wrong join can come undone.
        points, own = adjustment.each_track()
        covariances = own + solution.covariances[crown_of_track]
        placed = placed_tracks(tracks, adjustment.rays(), points, covariances)
        grid = CrownGrid(tracks.scene.policy.joins_by_appearance)
        for each in sorted(placed, key=lambda each: -each.track.votes.sum()):
            grid.add(each)
        grid.reconsider()
        numbers = {each: crown.number for crown in grid.crowns for each in crown.placed}
        before = crown_of_track
        crown_of_track = np.array([numbers[each] for each in placed])
        if np.array_equal(before, crown_of_track):
            break
        solution = adjustment.solve(crown_of_track[tracks.track_of])
    return Fusion(grid.crowns, solution, adjustment.corrections())


def placed_tracks(
    tracks: Tracks, rays: Rays, points: np.ndarray, covariances: np.ndarray
) -> list[PlacedTrack]:
    """One for each placeable track."""
    ranges_m = np.linalg.norm(points[tracks.track_of] - rays.origins, axis=1)
    widths_m = tracks.sizes * ranges_m * tracks.in_camera[:, 0]
    crowns_m = np.bincount(tracks.track_of, widths_m) / np.bincount(tracks.track_of)
    reach_m = np.zeros(len(points))
    np.maximum.at(reach_m, tracks.track_of, ranges_m)
    rows = (tracks.rows[row] for row in tracks.placeable)
    return list(map(PlacedTrack, rows, points, covariances, crowns_m.tolist(), reach_m.tolist()))

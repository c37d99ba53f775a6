"""Adjusts a large flight a block of ground at a time, so that its cost grows only with its size.

Each block finds the shared errors for itself, from its own tracks and those just around it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from wiltscout.locating.adjustment import (
    MAX_ITERATIONS,
    Adjustment,
    Corrections,
    Doubts,
    Looks,
    Solution,
)
from wiltscout.locating.trajectory import Trajectory
from wiltscout.locating.triangulation import Canopy, Rays, first_guesses, triangulate

BLOCK_LOOKS = 16_000
MARGIN_M = 16.0  # two tracks of one crown are no further apart than this


class Block(NamedTuple):
    adjustment: Adjustment
    looks: np.ndarray  # indices of all that it adjusts, its margin's too
    is_own: np.ndarray  # for each of those


class BlockAdjustment:
    """An `Adjustment` for each block. `track_of` numbers each look's track, and must not fall."""

    def __init__(
        self,
        looks: Looks,
        track_of: np.ndarray,
        trajectory: Trajectory,
        mount_from_camera: Rotation,
        canopy: Canopy,
        doubts: Doubts,
    ) -> None:
        self._track_of = track_of
        counts = np.bincount(track_of)
        places = np.zeros((len(counts), 2))
        if len(track_of) > BLOCK_LOOKS:
            middle = np.cumsum(counts) - 1 - counts // 2
            origins, ned_from_mount = trajectory.at(looks.time_s[middle])
            directions = (ned_from_mount * mount_from_camera).apply(looks.in_camera[middle])
            places = first_guesses(origins, directions, canopy)[:, :2]
        self._blocks = []
        for own in _halved(np.arange(len(counts)), places, counts):
            low = places[own].min(axis=0) - MARGIN_M
            high = places[own].max(axis=0) + MARGIN_M
            chosen = np.flatnonzero(((places >= low) & (places <= high)).all(axis=1)[track_of])
            its_looks = Looks(*(column[chosen] for column in looks))
            adjustment = Adjustment(its_looks, trajectory, mount_from_camera, canopy, doubts)
            self._blocks.append(Block(adjustment, chosen, np.isin(track_of[chosen], own)))

    def rays(self) -> Rays:
        """Every look's ray, with the corrections found so far."""
        count = len(self._track_of)
        rays = Rays(np.empty((count, 3)), np.empty((count, 3)), np.empty(count))
        for block in self._blocks:
            for whole, part in zip(rays, block.adjustment.rays(), strict=True):
                whole[block.looks[block.is_own]] = part[block.is_own]
        return rays

    def corrections(self) -> Corrections:
        """Where blocks share a time, the first one's."""
        parts = [block.adjustment.corrections() for block in self._blocks]
        times_s, firsts = np.unique(np.concatenate([part.time_s for part in parts]), True)
        return Corrections(times_s, np.concatenate([part.moves for part in parts])[firsts])

    def each_track(self) -> tuple[np.ndarray, np.ndarray]:
        """Each track placed alone by the corrected rays, as `triangulate` gives them."""
        count = self._track_of[-1] + 1
        points = np.empty((count, 3))
        covariances = np.empty((count, 3, 3))
        for adjustment, looks, is_own in self._blocks:
            tracks, track_of = np.unique(self._track_of[looks[is_own]], return_inverse=True)
            rays = Rays(*(column[is_own] for column in adjustment.rays()))
            points[tracks], covariances[tracks] = triangulate(rays, track_of, adjustment.canopy)
        return points, covariances

    def solve(self, point_of: np.ndarray, iterations: int = MAX_ITERATIONS) -> Solution:
        """`point_of` numbers each look's crown. A crown belongs to the block of its first look."""
        first_looks = np.unique(point_of, return_index=True)[1]
        points = np.empty((len(first_looks), 3))
        covariances = np.empty((len(first_looks), 3, 3))
        misses = np.empty(len(point_of))
        constants = []
        weights = []
        for adjustment, looks, is_own in self._blocks:
            crowns, crown_of = np.unique(point_of[looks], return_inverse=True)
            part = adjustment.solve(crown_of, iterations)
            is_its = np.isin(first_looks[crowns], looks[is_own])
            points[crowns[is_its]] = part.points[is_its]
            covariances[crowns[is_its]] = part.covariances[is_its]
            misses[looks[is_own]] = part.misses[is_own]
            constants.append(part.constants)
            weights.append(np.linalg.inv(part.constant_covariance))
        # The blocks share their priors and their drift, so together they are as sure as one.
        covariance = np.linalg.inv(np.mean(weights, axis=0))
        mean = covariance @ np.einsum("nij,nj->i", weights, constants) / len(weights)
        return Solution(points, covariances, mean, covariance, misses)


def _halved(tracks: np.ndarray, places: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    """The tracks of each block. One no wider than its margins would gain nothing by a cut."""
    extent_m = np.ptp(places[tracks], axis=0)
    if counts[tracks].sum() <= BLOCK_LOOKS or extent_m.max() < 4 * MARGIN_M:
        yield tracks
        return
    ordered = tracks[np.argsort(places[tracks, extent_m.argmax()], kind="stable")]
    for half in np.array_split(ordered, 2):
        yield from _halved(half, places, counts)

"""Solves for the crowns together with the errors that all their rays share.

The unknowns are the crowns; the autopilot's errors of attitude and position, each a slow
Gauss-Markov drift between knots; and the constants of a flight: mounting angles, latency, the
barometer's scale and the canopy's height.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.spatial.transform import Rotation

from wiltscout.locating.trajectory import Trajectory
from wiltscout.locating.triangulation import (
    NO_DEM_SIGMA_M,
    Canopy,
    Rays,
    height_terms,
    misses,
    ray_terms,
    triangulate,
)

KNOT_S = 1.0
# How long each error lasts: tilt about north and east, yaw; position north, east and down.
DRIFT_TIMES_S = np.array([10.0, 10.0, 20.0, 180.0, 180.0, 180.0])
DRIFTS = len(DRIFT_TIMES_S)
MOUNT = slice(0, 3)
LATENCY, BAROMETER, CANOPY = range(3, 6)
CONSTANTS = 6
MAX_ITERATIONS = 8
CONVERGED_M = 0.03
MEDIAN_MISS = 1.177  # of the length of a two-dimensional normal error
WORST_MISS = 6.0  # beyond this, a box is on another crown
DRAWS = 192  # gives each standard deviation to 5%


class Looks(NamedTuple):
    """The sightings that are adjusted, as parallel arrays."""

    time_s: np.ndarray
    in_camera: np.ndarray  # [look, 3], unit rays
    sigma_rad: np.ndarray  # the part of the error that is this look's alone
    drift_sigmas: np.ndarray  # [look, DRIFTS], radians and metres
    above_home_m: np.ndarray


class Doubts(NamedTuple):
    """One standard deviation of each constant, before the flight is looked at."""

    mount_deg: float
    latency_s: float
    barometer: float  # of the height above home
    canopy_m: float


class Corrections(NamedTuple):
    """What the stored poses lack, at rising times."""

    time_s: np.ndarray
    moves: np.ndarray  # [time, 6] in NED: a turn as a rotation vector, then a shift in metres

    def applied(
        self, times_s: np.ndarray, origins: np.ndarray, ned_from_camera: Rotation
    ) -> tuple[np.ndarray, np.ndarray]:
        """These viewpoints put right, with their rotations as matrices."""
        moves = np.column_stack([np.interp(times_s, self.time_s, each) for each in self.moves.T])
        turns = Rotation.from_rotvec(moves[:, :3]).as_matrix()
        return origins + moves[:, 3:], turns @ ned_from_camera.as_matrix()


@dataclass(frozen=True)
class Solution:
    points: np.ndarray  # [point, 3]
    covariances: np.ndarray  # [point, 3, 3], with every shared error in them
    constants: np.ndarray  # corrections, indexed by MOUNT, LATENCY, BAROMETER and CANOPY
    constant_covariance: np.ndarray
    misses: np.ndarray  # [look], in standard deviations

    @property
    def misfit(self) -> float:
        """About 1 when the rays are as good as they claim."""
        return float(np.median(self.misses) / MEDIAN_MISS)


class Adjustment:
    """The least-squares problem of some looks. It keeps its corrections from
    one `solve` to the next, as the looks are grouped anew."""

    def __init__(
        self,
        looks: Looks,
        trajectory: Trajectory,
        mount_from_camera: Rotation,
        canopy: Canopy,
        doubts: Doubts,
    ) -> None:
        self._looks = looks
        self._trajectory = trajectory
        self._mount_from_camera = mount_from_camera
        self._canopy = canopy
        before, share = np.divmod(looks.time_s / KNOT_S, 1)
        knots, index = np.unique(np.r_[before, before + 1], return_inverse=True)
        self._knots = index.reshape(2, -1).T
        self._shares = np.column_stack([1 - share, share])
        self._drifts = np.zeros((len(knots), DRIFTS))  # in standard deviations
        self._constants = np.zeros(CONSTANTS)
        sigmas = np.maximum([*[np.radians(doubts.mount_deg)] * 3, *doubts[1:]], 1e-6)
        self._priors = sparse.block_diag([_drift_prior(knots * KNOT_S), sparse.diags(1 / sigmas)])

    @property
    def canopy(self) -> Canopy:
        return self._canopy._replace(height_m=self._canopy.height_m + self._constants[CANOPY])

    def rays(self) -> Rays:
        """Every look's ray, with the corrections found so far."""
        return self._corrected()[0]

    def corrections(self) -> Corrections:
        times_s, firsts = np.unique(self._looks.time_s, return_index=True)
        rays, ned_from_camera = self._corrected()
        origins, ned_from_mount = self._trajectory.at(times_s)
        stored = ned_from_mount.as_matrix() @ self._mount_from_camera.as_matrix()
        turns = Rotation.from_matrix(ned_from_camera[firsts] @ stored.transpose(0, 2, 1))
        return Corrections(times_s, np.hstack([turns.as_rotvec(), rays.origins[firsts] - origins]))

    def _corrected(self) -> tuple[Rays, np.ndarray]:
        """The rays, and each one's `ned_from_camera` as a matrix."""
        looks = self._looks
        constants = self._constants
        origins, ned_from_mount = self._trajectory.at(looks.time_s - constants[LATENCY])
        drift = (
            np.einsum("nk,nkd->nd", self._shares, self._drifts[self._knots]) * looks.drift_sigmas
        )
        origins = origins + drift[:, 3:]
        origins[:, 2] += constants[BAROMETER] * looks.above_home_m
        mount_from_camera = self._mount_from_camera * Rotation.from_rotvec(constants[MOUNT])
        # Matrices, since composing many rotations is slow.
        turns = Rotation.from_rotvec(drift[:, :3]).as_matrix()
        ned_from_camera = turns @ ned_from_mount.as_matrix() @ mount_from_camera.as_matrix()
        directions = np.einsum("nij,nj->ni", ned_from_camera, looks.in_camera)
        return Rays(origins, directions, looks.sigma_rad), ned_from_camera

    def solve(self, point_of: np.ndarray, iterations: int = MAX_ITERATIONS) -> Solution:
        """`point_of` numbers each look's crown, from 0 with none left out."""
        points, _ = triangulate(self.rays(), point_of, self.canopy)
        for _ in range(iterations):
            jacobian, residuals = self._linearised(points, point_of)
            normal = (jacobian.T @ jacobian).tocsc()
            factor = splu(normal, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
            step = -factor.solve(jacobian.T @ residuals)
            moves = step[: points.size].reshape(-1, 3)
            points = points + moves
            self._drifts += step[points.size : -CONSTANTS].reshape(-1, DRIFTS)
            self._constants += step[-CONSTANTS:]
            if np.percentile(np.abs(moves[:, :2]), 90) < CONVERGED_M:
                break
        missed = misses(points[point_of], self.rays())
        scale = max(np.median(missed) / MEDIAN_MISS, 1) ** 2
        # A crown whose own rays scatter more than the flight's is that much less sure.
        own = np.bincount(point_of, np.minimum(missed, WORST_MISS) ** 2) / np.bincount(point_of) / 2
        covariances = _sampled_covariances(factor, jacobian, len(points))
        covariances *= np.maximum(own, scale)[:, None, None]
        units = np.zeros((len(step), CONSTANTS))
        units[-CONSTANTS:] = np.eye(CONSTANTS)
        constant_covariance = factor.solve(units)[-CONSTANTS:] * scale
        return Solution(points, covariances, self._constants.copy(), constant_covariance, missed)

    def _linearised(
        self, points: np.ndarray, point_of: np.ndarray
    ) -> tuple[sparse.csr_matrix, np.ndarray]:
        looks = self._looks
        count = len(point_of)
        rays, ned_from_camera = self._corrected()
        residuals, by_point = ray_terms(points[point_of], rays)
        by_turn = np.cross(by_point, (points[point_of] - rays.origins)[:, None])
        by_pose = np.concatenate([by_turn, -by_point], axis=2)
        velocity, turn_rate = self._trajectory.rates(looks.time_s - self._constants[LATENCY])
        by_drift = by_pose * looks.drift_sigmas[:, None]
        first_drift = points.size
        first_constant = first_drift + self._drifts.size
        width = first_constant + CONSTANTS

        values = [
            by_point,
            *(by_drift * share[:, None, None] for share in self._shares.T),
            by_turn @ ned_from_camera,
            -by_pose @ np.hstack([turn_rate, velocity])[:, :, None],
            by_pose[:, :, 5:] * looks.above_home_m[:, None, None],
        ]
        places = [
            3 * point_of[:, None] + np.arange(3),
            *(first_drift + DRIFTS * knot[:, None] + np.arange(DRIFTS) for knot in self._knots.T),
            np.broadcast_to(first_constant + np.arange(CANOPY), (count, CANOPY)),
        ]
        ray_rows = _rows(np.concatenate(values, axis=2), np.hstack(places), width)

        heights, is_known = height_terms(points, self.canopy)
        by_canopy = heights.by_point[:, :, 2:] * is_known[:, None, None]
        places = [np.arange(points.size).reshape(-1, 3), np.full((len(points), 1), width - 1)]
        values = [heights.by_point, by_canopy]
        height_rows = _rows(np.concatenate(values, axis=2), np.hstack(places), width)

        # The faint pull on each point keeps a level ray from making the equations singular.
        priors = sparse.block_diag([sparse.identity(points.size) / NO_DEM_SIGMA_M, self._priors])
        state = np.r_[np.zeros(points.size), self._drifts.ravel(), self._constants]
        jacobian = sparse.vstack([ray_rows, height_rows, priors.tocsr()], format="csr")
        return jacobian, np.r_[residuals.ravel(), heights.residuals.ravel(), priors @ state]


def _rows(values: np.ndarray, places: np.ndarray, width: int) -> sparse.csr_matrix:
    """Rows from values [n, k, m] that stand in the columns [n, m]."""
    count, each, filled = values.shape
    starts = np.arange(count * each + 1) * filled
    indices = np.repeat(places, each, axis=0).ravel()
    return sparse.csr_matrix((values.ravel(), indices, starts), (count * each, width))


def _drift_prior(times_s: np.ndarray) -> sparse.dia_matrix:
    """Rows that turn the knots' drifts into their independent unit innovations."""
    kept = np.exp(-np.diff(times_s, prepend=-np.inf)[:, None] / DRIFT_TIMES_S).ravel()
    scale = 1 / np.sqrt(1 - kept * kept)
    return sparse.diags([scale, -(kept * scale)[DRIFTS:]], [0, -DRIFTS])


def _sampled_covariances(factor: SuperLU, jacobian: sparse.csr_matrix, count: int) -> np.ndarray:
    """Solves again under random errors. Inverting would grow with the square of the crowns."""
    rng = np.random.default_rng(0)
    batch = 32
    total = np.zeros((count, 3, 3))
    for _ in range(DRAWS // batch):
        errors = rng.integers(0, 2, (jacobian.shape[0], batch), np.int8) * 2.0 - 1
        moves = factor.solve(jacobian.T @ errors)[: 3 * count].reshape(count, 3, batch)
        total += moves @ moves.transpose(0, 2, 1)
    return total / DRAWS

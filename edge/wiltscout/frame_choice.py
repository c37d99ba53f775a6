"""Which frames of a video are worth the network's time: those that show a new view."""

from math import acos, cos, hypot, inf, radians

from wiltscout.geometry.camera import Camera
from wiltscout.geometry.pose import Pose, Unknown
from wiltscout.telemetry.vehicle import METRES_PER_DEGREE

VIEWS_ACROSS = 12  # of a crown that crosses the picture's short side
SHORTEST_S = 0.1  # nearer frames repeat each other's errors, however fast the camera turns
LONGEST_S = 1.02  # cameras write a key frame every 1.001 s
LATE = 1.25  # times the usual gap, where that spares decoding
BLIND_S = 0.25  # between frames whose motion is unknown


class FrameChooser:
    """Takes a frame each time that the view has moved by a share of the picture."""

    def __init__(self, camera: Camera) -> None:
        self._step_rad = min(camera.width / camera.fx, camera.height / camera.fy) / VIEWS_ACROSS
        self._offered_s = -inf
        self._taken_s = -inf
        self._taken: Pose | Unknown = Unknown("no frame yet")
        self._due_s = SHORTEST_S

    def hole_s(self) -> float:
        """For how long, at the present pace, it can do without being offered a frame."""
        return min(LATE * self._due_s, LONGEST_S)

    def takes(
        self, time_s: float, pose: Pose | Unknown, range_m: float, next_s: float | None = None
    ) -> bool:
        """Offer it frames in order. `range_m` is how far away the crowns are.

        `next_s` is when the next frame comes. Without it, frames are taken to come evenly.
        """
        elapsed_s = time_s - self._taken_s
        interval_s = time_s - self._offered_s if next_s is None else next_s - time_s
        self._offered_s = time_s
        moved_rad = _moved_rad(self._taken, pose, range_m)
        if moved_rad is None:
            self._due_s = BLIND_S
        else:
            self._due_s = max(elapsed_s * self._step_rad / max(moved_rad, 1e-9), SHORTEST_S)
        is_next_nearer = elapsed_s + interval_s / 2 < self._due_s
        if is_next_nearer and elapsed_s + interval_s <= LONGEST_S:
            return False
        self._taken_s = time_s
        self._taken = pose
        return True


def _moved_rad(before: Pose | Unknown, after: Pose | Unknown, range_m: float) -> float | None:
    """About how far a crown has moved in the view, by the camera's travel and by its turning."""
    if isinstance(before, Unknown) or isinstance(after, Unknown):
        return None
    if before.ned_from_mount is None or after.ned_from_mount is None:
        return None
    east_deg = ((after.lon - before.lon + 180) % 360 - 180) * cos(radians(after.lat))
    level_m = hypot(after.lat - before.lat, east_deg) * METRES_PER_DEGREE
    travel_m = hypot(level_m, after.alt_msl_m - before.alt_msl_m)
    alike = sum(a * b for a, b in zip(before.ned_from_mount, after.ned_from_mount, strict=True))
    return hypot(travel_m / range_m, 2 * acos(min(abs(alike), 1)))

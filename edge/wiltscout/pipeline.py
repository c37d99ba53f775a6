"""The one pipeline. `run`, `replay`, `scan` and `demo` differ only in their exposures."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise

import numpy as np

from wiltscout.flight import Flight
from wiltscout.frame_check import FrameCheck
from wiltscout.frame_choice import FrameChooser
from wiltscout.geometry.camera import Camera
from wiltscout.geometry.dem import Dem
from wiltscout.inference.boxes import Boxes
from wiltscout.inference.detector import Detector
from wiltscout.inference.model import Model
from wiltscout.inference.second_look import SecondLook, faintest
from wiltscout.locating.trees import least_confidence
from wiltscout.picture import Picture
from wiltscout.recorder import Exposure, Recorder
from wiltscout.sources.frame import Frame
from wiltscout.sources.video import VideoFile
from wiltscout.telemetry.vehicle import Position

DECODED_S = 0.2  # a frame in each such span is decoded, for the chooser to pick from


def new_flight(camera: Camera, model: Model, dem: Dem | None, **details: object) -> Flight:
    """`details` are further fields of the `Flight`."""
    fields = {"camera": camera, "recorded_latency_s": camera.latency_s}
    fields |= {"model": model.card, "model_sha256": model.sha256}
    return Flight.model_validate(fields | details).over(dem)


def take_off_offset_m(on_ground: Position | None, dem: Dem | None) -> float | None:
    """How far the autopilot's altitude is above the DEM while the aircraft stands on the ground."""
    if on_ground is None or dem is None:
        return None
    offset_m = on_ground.alt_msl_m - float(dem.alt_msl_m(on_ground.lat, on_ground.lon))
    return None if np.isnan(offset_m) else round(offset_m, 2)


def record(
    exposures: Iterable[Exposure], detector: Detector, recorder: Recorder
) -> Iterator[tuple[Exposure, Boxes]]:
    """Detect, track and store each exposure, and yield it when that is done."""
    card = detector.model.card

    def jobs() -> Iterator[tuple[tuple[Exposure, float], Picture, float]]:
        for exposure in exposures:
            gsd_m = recorder.gsd_m(exposure)
            yield (exposure, gsd_m), exposure.picture, gsd_m

    def look_again(job: tuple[Exposure, float], boxes: Boxes) -> SecondLook | None:
        if detector.input_px:  # the user has chosen the scale
            return None
        exposure, gsd_m = job
        scale = detector.scale_for(exposure.picture.size, gsd_m)
        gsd_at = partial(recorder.gsd_at, exposure)
        return SecondLook.of(exposure.picture, boxes, scale, gsd_at, card)

    for (exposure, _), found in detector.stream(jobs(), faintest(card), look_again):
        boxes = found[found.confidence >= least_confidence(card)]
        recorder.add(exposure, boxes)
        yield exposure, boxes


def frame_filter(recorder: Recorder) -> Callable[[Exposure], bool]:
    """Says of each of a live camera's exposures, in order, whether it shows a new view."""
    assert recorder.flight.camera
    chooser = FrameChooser(recorder.flight.camera)
    return lambda each: chooser.takes(each.time_s, each.pose, _range_m(recorder, each))


def _range_m(recorder: Recorder, exposure: Exposure) -> float:
    camera = recorder.flight.camera
    assert camera
    return recorder.gsd_m(exposure) * camera.fx * exposure.picture.size[0] / camera.width


def _new_views(
    exposures: Iterable[Exposure], chooser: FrameChooser, recorder: Recorder
) -> Iterator[Exposure]:
    for each, following in pairwise(chain(exposures, [None])):
        assert each
        next_s = following.time_s if following else None
        if chooser.takes(each.time_s, each.pose, _range_m(recorder, each), next_s):
            yield each


def record_video(
    video: VideoFile,
    exposures_of: Callable[[Iterable[Frame]], Iterable[Exposure]],
    detector: Detector,
    recorder: Recorder,
    every_frame: bool = False,
    on_frame: Callable[[int | None], None] = lambda total: None,
) -> None:
    """Record the frames of a file that show a new view, and decode few of the others.

    `exposures_of` gives frames their poses. `on_frame` is called once for each frame of the file.
    """
    assert recorder.flight.camera
    chooser = FrameChooser(recorder.flight.camera)
    frames = video if every_frame else video.spaced(DECODED_S, chooser.hole_s)
    sound = filter(None, map(FrameCheck(recorder).passed, exposures_of(frames)))
    exposures = sound if every_frame else _new_views(sound, chooser, recorder)
    told = 0
    for _ in chain(record(exposures, detector, recorder), [None]):
        for _ in range(video.packets_read - told):
            on_frame(video.frames)
        told = video.packets_read

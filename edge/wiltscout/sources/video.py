"""Recorded video, through PyAV."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from math import floor
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available

from wiltscout.errors import InputError
from wiltscout.picture import Picture, rgb_from_yuv
from wiltscout.sources.frame import Frame
from wiltscout.sources.thinning import DecodeOrder, thinned

log = logging.getLogger(__name__)


class PixelLayout(NamedTuple):
    """A pixel format that needs no conversion of its colours."""

    channels: tuple[int, ...]  # in each plane
    bits: int = 8


_LAYOUTS = {
    "yuv420p": PixelLayout((1, 1, 1)),
    "yuvj420p": PixelLayout((1, 1, 1)),
    "yuvj422p": PixelLayout((1, 1, 1)),
    "nv12": PixelLayout((1, 2)),
    "yuv420p10le": PixelLayout((1, 1, 1), 10),
    "yuv422p10le": PixelLayout((1, 1, 1), 10),
    "p010le": PixelLayout((1, 2), 16),
}
_STANDARDS = {1: 709, 9: 2020}  # by FFmpeg's code; any other is taken for BT.601
_FULL_RANGE = 2

HARDWARE = ("cuda", "videotoolbox", "d3d11va", "vaapi")
SOFTWARE_PIXELS = 1920 * 1088  # smaller frames decode in less time than the network takes
LEAST_PYAV = 17  # earlier ones crash when a device cannot decode a stream
HARDWARE_PATIENCE = 30  # packets without a frame
COMPARED_PX = (256, 256)
MOST_DIFFERENCE = 3  # grey levels


def picture_of(frame: av.VideoFrame, like: av.VideoFrame | None = None) -> Picture:
    """Upright, as a player shows it. For the common formats, a view of the decoder's own memory.

    A frame from a hardware decoder has lost its colour space and rotation, which `like` then gives.
    """
    like = like or frame
    if layout := _LAYOUTS.get(frame.format.name):
        planes = zip(frame.planes, layout.channels, strict=True)
        is_full = like.color_range == _FULL_RANGE or like.format.name.startswith("yuvj")
        picture = Picture(
            tuple(_bytes_of(plane, channels, layout.bits) for plane, channels in planes),
            rgb_from_yuv(_STANDARDS.get(like.colorspace, 601), is_full),
        )
    else:
        picture = Picture.from_rgb(frame.to_ndarray(format="rgb24"))
    quarters = round(like.rotation / 90) % 4
    return picture.turned(quarters) if quarters else picture


def _bytes_of(plane: av.video.plane.VideoPlane, channels: int, bits: int) -> np.ndarray:
    size = -(-bits // 8)
    shape = plane.height, plane.width, channels
    strides = plane.line_size, channels * size, size
    samples: np.ndarray = np.ndarray(shape, f"<u{size}", plane, strides=strides)
    if bits == 8:
        return samples
    return cv2.convertScaleAbs(samples, alpha=2.0 ** (8 - bits)).reshape(shape)


def _devices(frame: av.VideoFrame) -> list[str]:
    """The kinds of hardware decoder that are worth trying on such frames."""
    is_safe = int(av.__version__.partition(".")[0]) >= LEAST_PYAV
    if not is_safe or frame.width * frame.height <= SOFTWARE_PIXELS:
        return []
    return [kind for kind in HARDWARE if kind in hwdevices_available()]


class VideoFile:
    """The frames of a file, stamped from `start_s` by the file's own timestamps. Read it once.

    `hardware` is the kind of device that decodes them, if one does.
    """

    def __init__(self, path: Path, start_s: float = 0.0) -> None:
        self.path = path
        self.start_s = start_s
        self.packets_read = 0
        self.damaged_packets = 0
        # Only a decoded frame tells how the picture is turned, and where the stamps begin.
        first = self._first_frame()
        if first is None:
            raise InputError(f"No frame of the video {path} can be decoded.")
        self._first_s = self._time_s(first)
        self.size = picture_of(first).size
        self.hardware = next((kind for kind in _devices(first) if self._agrees(kind, first)), None)
        self._as_in_software = first if self.hardware else None
        self.packets_read = self.damaged_packets = 0
        self._open(self.hardware)
        self._stream.codec_context.thread_type = "SLICE" if self.hardware else "AUTO"
        self.frames = self._stream.frames or None
        self.duration_s = (self._container.duration or 0) / av.time_base or None

    def _first_frame(self, hardware: str | None = None) -> av.VideoFrame | None:
        self._open(hardware)
        try:
            self._stream.codec_context.thread_type = "SLICE"
            packets = islice(self._packets(), HARDWARE_PATIENCE if hardware else None)
            return next(self._decoded(map(DecodeOrder, packets)), None)
        finally:
            self.close()

    def _agrees(self, hardware: str, first: av.VideoFrame) -> bool:
        """Whether this kind of device is here, and gives the picture that software gave."""
        try:
            theirs = self._first_frame(hardware)
        except (InputError, NotImplementedError, RuntimeError):
            return False
        if theirs is None or theirs.format.name not in _LAYOUTS or theirs.pts != first.pts:
            return False
        pictures = picture_of(first), picture_of(theirs, first)
        difference = cv2.absdiff(*(picture.rgb(COMPARED_PX) for picture in pictures))
        return pictures[0].size == pictures[1].size and int(difference.max()) <= MOST_DIFFERENCE

    def _open(self, hardware: str | None) -> None:
        path = self.path
        try:
            device = HWAccel(hardware, allow_software_fallback=False) if hardware else None
            # A resolved path cannot be taken for one of FFmpeg's protocols.
            self._container = av.open(str(path.resolve()), hwaccel=device)
        except OSError as error:
            raise InputError(f"Cannot read the video {path}: {error.strerror}.") from error
        except av.FFmpegError as error:
            raise InputError(f"{path} is not a video, or was cut off: {error.strerror}.") from error
        streams = self._container.streams.video
        if not streams or not streams[0].codec_context or not streams[0].codec_context.width:
            self.close()
            raise InputError(f"{path} holds no video.")
        self._stream: Any = streams[0]
        self._tick_s = self._stream.time_base  # kept, since a closed file's stream cannot be read

    def seek(self, offset_s: float) -> None:
        """Go on from the last key frame that is at most this far into the video."""
        self._container.seek(round((self._first_s + offset_s) * av.time_base))

    def __iter__(self) -> Iterator[Frame]:
        return self._frames(self._decoded(map(DecodeOrder, self._packets())))

    def spaced(self, span_s: float, hole_s: Callable[[], float] = lambda: 0.0) -> Iterator[Frame]:
        """One or two frames from each span of this length. Few of the others are decoded.

        Where that spares decoding, up to `hole_s()` pass with no frame.
        """
        decoded = self._decoded(thinned(self._packets(), self._stream, span_s, hole_s))
        halves = groupby(decoded, lambda frame: floor(2 * self._time_s(frame) / span_s))
        return self._frames(next(frames) for _, frames in halves)

    def _frames(self, decoded: Iterable[av.VideoFrame]) -> Iterator[Frame]:
        for frame in decoded:
            time_s = self.start_s + self._time_s(frame) - self._first_s
            yield Frame(time_s, picture_of(frame, self._as_in_software))
        if self.damaged_packets:
            log.warning("Skipped %d damaged packets of %s.", self.damaged_packets, self.path)

    def _decoded(self, orders: Iterable[DecodeOrder]) -> Iterator[av.VideoFrame]:
        codec = self._stream.codec_context
        for order in orders:
            if order.starts_afresh:
                yield from self._decode(None)
                codec.flush_buffers()
            codec.skip_frame = "DEFAULT" if order.is_wanted else "NONREF"
            yield from self._decode(order.packet)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            self.damaged_packets += 1
            return []

    def _packets(self) -> Iterator[av.Packet | None]:
        """A recording that a power cut has broken off still gives what came before."""
        try:
            for packet in self._container.demux(self._stream):
                self.packets_read += bool(packet.size)
                yield packet
        except av.FFmpegError as error:
            log.warning("The video %s breaks off early: %s.", self.path, error.strerror)
            yield None  # for the frames that the decoder still holds

    def _time_s(self, frame: av.VideoFrame) -> float:
        if frame.pts is None:
            raise InputError(
                f"The video {self.path} has no timestamps: wrap it at its true frame "
                "rate, as in `ffmpeg -r 30 -i VIDEO -c copy VIDEO.mp4`."
            )
        # Not `frame.time`: in PyAV 17, the frames of a flushed decoder have no time base.
        return float(frame.pts * self._tick_s)

    def close(self) -> None:
        self._container.close()

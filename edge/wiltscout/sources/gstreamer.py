"""CSI cameras and the Jetson's hardware decoder, through a GStreamer appsink.

It goes through PyGObject, because the OpenCV that pip installs has no GStreamer.
"""

import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wiltscout.errors import DeviceError
from wiltscout.picture import Picture, rgb_from_yuv
from wiltscout.sources.capture_clock import Cadence
from wiltscout.sources.frame import Frame
from wiltscout.sources.jpeg_colours import JpegColours
from wiltscout.sources.tap import Tap

START_S, STALL_S = 8.0, 2.0  # the Jetson's camera service takes seconds to start
TEGRA = Path("/etc/nv_tegra_release")
LEAD_S, MAX_HELD = 10, 64
ARGUS = "nvarguscamerasrc"
RESTART_REQUEST = "restart-camera"
HARDWARE_DECODER = "nvv4l2decoder"
HARDWARE_JPEG = f"{HARDWARE_DECODER} mjpeg=1"
FROM_HARDWARE = "nvvidconv ! video/x-raw,format=NV12"
_BYTE_STREAMS = {
    "h264": "video/x-h264,stream-format=byte-stream,alignment=au ! h264parse",
    "hevc": "video/x-h265,stream-format=byte-stream,alignment=au ! h265parse",
    "mjpeg": "image/jpeg ! jpegparse",
}
_CHANNELS = {"NV12": (1, 2), "I420": (1, 1, 1)}
_SINK = (
    "videoconvert ! video/x-raw,format={NV12,I420} ! "
    "appsink name=frames sync=false max-buffers=4 drop=true"
)


@cache
def modules() -> tuple[Any, Any]:
    try:
        import gi

        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        from gi.repository import Gst, GstVideo
    except (ImportError, ValueError) as error:
        raise DeviceError(
            "Python cannot load GStreamer: install python3-gi and gir1.2-gst-plugins-base-1.0, "
            "and make the venv with --system-site-packages"
        ) from error
    Gst.init(None)
    return Gst, GstVideo


def has_hardware_decoder(codec: str) -> bool:
    if codec not in _BYTE_STREAMS or not TEGRA.exists():
        return False
    try:
        return bool(modules()[0].ElementFactory.find(HARDWARE_DECODER))
    except DeviceError:
        return False


def csi_pipeline(sensor: int, size: tuple[int, int], fps: int) -> str:
    mode = f"video/x-raw(memory:NVMM),width={size[0]},height={size[1]},framerate={fps}/1"
    return f"{ARGUS} sensor-id={sensor} ! {mode} ! {FROM_HARDWARE}"


def pipeline_frames(description: str, tap: Tap) -> Generator[Frame, None, None]:
    """From a pipeline with a live source, which stamps its buffers as it captures them."""
    tap.decoder = "gstreamer"
    with closing(_Pipeline(description)) as pipeline:
        if ARGUS not in description:
            yield from (Frame(stamp_s, _picture(each)) for stamp_s, each in pipeline.samples())
            return
        try:
            yield from _argus_frames(pipeline, is_converted=bool(re.search("RGB|BGR", description)))
        except DeviceError:
            _ask_to_restart_argus()  # before closing, which can hang on a wedged one
            raise


def _argus_frames(pipeline: "_Pipeline", is_converted: bool) -> Iterator[Frame]:
    """NVIDIA's CSI source stamps frames as they arrive, and names no colorimetry.

    Its colours are BT.601's, where GStreamer would assume BT.709's from their size.
    """
    cadence = None
    for arrived_s, sample in pipeline.samples():
        caps = sample.get_caps().get_structure(0)
        _, frames, seconds = caps.get_fraction("framerate")
        cadence = cadence or (Cadence(seconds / frames) if frames else None)
        picture = _picture(sample)
        if not is_converted and not caps.has_field("colorimetry"):
            picture = Picture(picture.planes, rgb_from_yuv(601, False))
        yield Frame(cadence.stamp_s(arrived_s) if cadence else arrived_s, picture)


def _ask_to_restart_argus() -> None:
    """Only root can, so wiltscout-camera.path watches for this file. No retry clears a wedge."""
    if folder := os.environ.get("RUNTIME_DIRECTORY"):
        with suppress(OSError):
            Path(folder, RESTART_REQUEST).write_bytes(b"")


class Decoder:
    """Decodes H.264, H.265 or JPEG packets that PyAV has read."""

    def __init__(self, codec: Any) -> None:
        if codec.name not in _BYTE_STREAMS:
            raise DeviceError(f'it sends {codec.name}: set decoder = "software"')
        self._colours = JpegColours() if codec.name == "mjpeg" else None
        self._pipeline = _Pipeline(
            f"appsrc name=packets format=time is-live=true caps={_BYTE_STREAMS[codec.name]} ! "
            f"{HARDWARE_JPEG if self._colours else HARDWARE_DECODER} ! {FROM_HARDWARE}"
        )
        self._packets = self._pipeline.element.get_by_name("packets")
        self._header = codec.extradata or b""  # RTSP may give the parameter sets only here
        self._held: dict[int, tuple[float | None, bytes]] = {}  # stamps and packets, by timestamp

    def decode(self, packet: Any, stamp_s: float | None) -> list[Frame]:
        data, self._header = self._header + bytes(packet), b""
        buffer = modules()[0].Buffer.new_wrapped(data)
        if packet.pts is not None:
            # The stream's own timestamps, as a decoder sorts them. The first may be negative.
            buffer.pts = round((packet.pts * packet.time_base + LEAD_S) * 10**9)
            self._held[buffer.pts] = stamp_s, data
            if len(self._held) > MAX_HELD:
                del self._held[next(iter(self._held))]
        self._packets.emit("push-buffer", buffer)
        frames = []
        while sample := self._pipeline.pull(0):
            stamp, data = self._held.pop(sample.get_buffer().pts, (None, b""))
            if not stamp:
                continue
            decoded = _picture(sample)
            picture = self._colours.corrected(decoded, data) if self._colours else decoded
            if picture:
                frames.append(Frame(stamp, picture))
        return frames

    def close(self) -> None:
        self._pipeline.close()


class _Pipeline:
    def __init__(self, description: str) -> None:
        gst = modules()[0]
        from gi.repository import GLib

        try:
            self.element = gst.parse_launch(f"{description} ! {_SINK}")
        except GLib.Error as error:
            raise DeviceError(f"GStreamer cannot build the pipeline: {error.message}") from None
        self._sink = self.element.get_by_name("frames")
        self.element.use_clock(gst.SystemClock.obtain())  # the monotonic one, as ours is
        self.element.set_state(gst.State.PLAYING)

    def samples(self) -> Iterator[tuple[float, Any]]:
        """Each with its stamp on our clock, until the source fails or stalls."""
        deadline_s = time.monotonic() + START_S
        while time.monotonic() < deadline_s:
            if sample := self.pull(0.1):
                running_ns = sample.get_segment().to_running_time(
                    modules()[0].Format.TIME, sample.get_buffer().pts
                )
                stamp_s = (self.element.get_base_time() + running_ns) / 1e9
                if stamp_s > time.monotonic() + 1:
                    raise DeviceError("the pipeline's source is not live, or stamps no frames")
                yield stamp_s, sample
                deadline_s = time.monotonic() + STALL_S
        raise DeviceError("it has stalled")

    def pull(self, wait_s: float) -> Any:
        gst = modules()[0]
        if sample := self._sink.emit("try-pull-sample", round(wait_s * 1e9)):
            return sample
        if ending := self.element.get_bus().pop_filtered(
            gst.MessageType.ERROR | gst.MessageType.EOS
        ):
            is_error = ending.type == gst.MessageType.ERROR
            raise DeviceError(
                ending.parse_error()[0].message if is_error else "its stream has ended"
            )
        return None

    def close(self) -> None:
        self.element.set_state(modules()[0].State.NULL)


def _picture(sample: Any) -> Picture:
    """One copy, because a camera has only a few buffers and waits to get them back."""
    gst, video = modules()
    buffer, info = sample.get_buffer(), video.VideoInfo.new_from_caps(sample.get_caps())
    is_mapped, mapped = buffer.map(gst.MapFlags.READ)  # `extract_dup` would copy twice
    if not is_mapped:
        raise DeviceError("its frames cannot be read")
    pixels = bytes(mapped.data)
    buffer.unmap(mapped)
    planes = []
    # A sink that does not ask for video meta gets the caps' own layout.
    for index, channels in enumerate(_CHANNELS[info.finfo.name]):
        step = 2 if index else 1
        shape = -(-info.height // step), -(-info.width // step), channels
        strides = info.stride[index], channels, 1
        planes.append(np.ndarray(shape, np.uint8, pixels, info.offset[index], strides))
    is_709 = info.colorimetry.matrix == video.VideoColorMatrix.BT709
    is_full = info.colorimetry.range == video.VideoColorRange(1)
    return Picture(tuple(planes), rgb_from_yuv(709 if is_709 else 601, is_full))

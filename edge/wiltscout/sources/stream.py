"""Network and V4L2 cameras, through PyAV."""

import os
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any

import av

from wiltscout.errors import DeviceError
from wiltscout.sources import gstreamer
from wiltscout.sources.capture_clock import CaptureClock
from wiltscout.sources.frame import Frame
from wiltscout.sources.settings import CameraSettings
from wiltscout.sources.tap import Tap
from wiltscout.sources.video import picture_of

OPEN_S, STALL_S = 4.0, 2.0
BEHIND_S = 0.75  # a decoder further behind skips to the next keyframe
MAX_PACKETS = 240
MAX_DECODER_THREADS = 4
HARDWARE_PATIENCE = 150  # packets without a frame

Stamped = tuple[av.Packet, float | None]


def open_container(settings: CameraSettings, size: tuple[int, int]) -> Any:
    if settings.kind == "v4l2":
        mode = {"video_size": "{}x{}".format(*size), "framerate": str(settings.fps_at(size))}
        return av.open(
            settings.source, "r", "v4l2", mode | {"input_format": settings.format}, timeout=OPEN_S
        )
    # The defaults study five seconds of the stream, and hold half a second for reordering.
    options = {"analyzeduration": "200000", "fpsprobesize": "0", "max_delay": "100000"}
    if settings.source.startswith("rtsp"):
        options |= {"rtsp_transport": settings.transport, "allowed_media_types": "video"}
    return av.open(settings.source, container_options=options, timeout=(OPEN_S, STALL_S))


def stream_frames(
    settings: CameraSettings, size: tuple[int, int], tap: Tap
) -> Generator[Frame, None, None]:
    try:
        with open_container(settings, size) as container, ExitStack() as stack:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise DeviceError("it sends no video that can be decoded")
            stream = container.streams.video[0]
            decode = _decoder(stream, settings, tap, stack)
            for packet, stamp_s in stack.enter_context(closing(_Reader(stream, tap))):
                began_s = time.monotonic()
                frames = decode(packet, stamp_s)
                tap.decode_s = time.monotonic() - began_s
                yield from frames
    except av.ExitError:
        raise DeviceError("it has stalled") from None
    except av.ProtocolNotFoundError:
        protocol = settings.source.partition(":")[0]
        raise DeviceError(
            f"the installed PyAV has no {protocol}: have the camera send rtsp or udp"
        ) from None
    except av.FFmpegError as error:  # its own text holds the password
        raise DeviceError(error.strerror) from None


class _Reader:
    """Packets from a thread of their own, so that slow decoding cannot delay their arrival."""

    def __init__(self, stream: Any, tap: Tap) -> None:
        self._stream, self._tap = stream, tap
        self._packets: queue.Queue[tuple[Stamped, float] | Exception] = queue.Queue()
        self._is_closing = False
        self._thread = threading.Thread(target=self._read, name="packets", daemon=True)
        self._thread.start()

    def _read(self) -> None:
        clock, tap = CaptureClock(), self._tap
        try:
            for packet in self._stream.container.demux(self._stream):
                arrived_s = time.monotonic()
                if self._is_closing or not packet.size:
                    break
                if self._packets.qsize() > MAX_PACKETS:
                    raise DeviceError("its frames come faster than they can be taken")
                stamp_s = None
                if packet.pts is not None:
                    stamp_s = clock.stamp_s(float(packet.pts * packet.time_base), arrived_s)
                if (recording := tap.recording) and self._stream.codec_context.name != "rawvideo":
                    recording.add(packet, stamp_s)
                self._packets.put(((packet, stamp_s), arrived_s))
            raise DeviceError("its stream has ended")
        except Exception as error:  # noqa: BLE001  raised again on the other thread
            self._packets.put(error)

    def __iter__(self) -> Iterator[Stamped]:
        lacks: str | None = "before a keyframe"
        while not isinstance(item := self._packets.get(), Exception):
            (packet, stamp_s), arrived_s = item
            if time.monotonic() > arrived_s + BEHIND_S:
                lacks = "decoder behind"
            elif packet.is_keyframe:
                lacks = None
            if lacks or stamp_s is None:
                self._tap.lost[lacks or "capture time in doubt"] += 1
            if not lacks:
                yield packet, stamp_s
        raise item

    def close(self) -> None:
        self._is_closing = True
        self._thread.join()  # within the read's timeout; the container must outlive it


def _decoder(
    stream: Any, settings: CameraSettings, tap: Tap, stack: ExitStack
) -> Callable[[av.Packet, float | None], list[Frame]]:
    """Stamps ride through a decoder as timestamps, and zero stands for none."""
    codec = stream.codec_context
    is_auto = settings.decoder == "auto"
    if settings.decoder == "hardware" or (
        is_auto and not tap.has_hardware_failed and gstreamer.has_hardware_decoder(codec.name)
    ):
        tap.decoder, tap.has_hardware_failed = "hardware", True  # until it gives a frame
        hardware, fruitless = stack.enter_context(closing(gstreamer.Decoder(codec))), 0

        def on_hardware(packet: av.Packet, stamp_s: float | None) -> list[Frame]:
            nonlocal fruitless
            frames = hardware.decode(packet, stamp_s)
            fruitless = 0 if frames else fruitless + 1
            tap.has_hardware_failed &= not frames
            if fruitless > HARDWARE_PATIENCE:
                tap.has_hardware_failed = True
                raise DeviceError("the hardware decoder gives no frames")
            return frames

        return on_hardware

    tap.decoder = "software"
    # Each frame thread holds one frame back, which only a large picture is worth.
    codec.thread_type = "AUTO" if codec.width * codec.height > 1920 * 1088 else "SLICE"
    codec.thread_count = min(os.cpu_count() or 1, MAX_DECODER_THREADS)
    is_damaged = False

    def in_software(packet: av.Packet, stamp_s: float | None) -> list[Frame]:
        nonlocal is_damaged
        packet.pts, packet.dts = round((stamp_s or 0) * 1e6), None
        try:
            decoded = codec.decode(packet)
        except av.InvalidDataError:
            decoded, is_damaged = [], True
            tap.lost["damaged"] += 1
        frames = []
        for frame in decoded:
            # A decoder patches damage with older picture, which shows crowns where they are not.
            is_damaged = frame.is_corrupt or (is_damaged and not frame.key_frame)
            if is_damaged:
                tap.lost["damaged"] += 1
            elif frame.pts:
                frames.append(Frame(frame.pts / 1e6, picture_of(frame)))
        return frames

    return in_software

from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from wiltscout.errors import InputError
from wiltscout.sources import video as video_files
from wiltscout.sources.video import VideoFile, picture_of

RUST = (180, 90, 40)


def write_video(path, stamps_ms, codec="libx264"):
    random = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"g": "5"})
        stream.codec_context.width, stream.codec_context.height = 100, 60
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for stamp_ms in stamps_ms:
            frame = av.VideoFrame.from_ndarray(random.integers(0, 255, (60, 100, 3), np.uint8))
            frame.pts, frame.time_base = stamp_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def stamps_of(path, start_s=0.0):
    with closing(VideoFile(path, start_s)) as video:
        return [stamp_s for stamp_s, _ in video]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_frames_keep_their_own_uneven_times(tmp_path, suffix):
    path = write_video(tmp_path / f"rtsp: 1{suffix}", [500, 540, 580, 900, 940])
    assert stamps_of(path, 100) == pytest.approx([100, 100.04, 100.08, 100.4, 100.44])


@pytest.mark.parametrize(
    "name",
    [
        "yuv420p",
        "yuvj420p",
        "yuvj422p",
        "nv12",
        "yuyv422",
        "bgr24",
        "yuv420p10le",
        "yuv422p10le",
        "p010le",
    ],
)
def test_each_pixel_format_keeps_its_colour(name):
    plain = av.VideoFrame.from_ndarray(np.full((30, 50, 3), RUST, np.uint8))
    # At this width, FFmpeg's threads sometimes write over each other's rows.
    frame = plain.reformat(format=name, threads=1)
    rgb = picture_of(frame).rgb()
    assert rgb.shape == (30, 50, 3) and abs(rgb - RUST).max() <= 3


def write_pan(path, frames, fps=30, degrees=0, codec="libx264", options=None):
    """A view that slides down a pattern. Returns its pictures as they are stored."""
    pattern = cv2.resize(
        np.random.default_rng(0).integers(0, 255, (30, 12, 3), np.uint8), (96, 240)
    )
    stored = [pattern[top : top + 64] for top in range(frames)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options or {"bf": "3", "b_strategy": "0"})
        stream.codec_context.width, stream.codec_context.height = 96, 64
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if degrees:
            stream.set_display_rotation(degrees)
        for rgb in stored:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())
    return stored


@pytest.mark.parametrize(
    ("degrees", "turn"),
    [(90, cv2.ROTATE_90_COUNTERCLOCKWISE), (180, cv2.ROTATE_180), (-90, cv2.ROTATE_90_CLOCKWISE)],
)
def test_a_display_rotation_is_followed(tmp_path, degrees, turn):
    upright = cv2.rotate(write_pan(tmp_path / "turned.mp4", 2, degrees=degrees)[0], turn)
    with closing(VideoFile(tmp_path / "turned.mp4")) as video:
        assert video.size == upright.shape[1::-1]
        assert cv2.absdiff(next(iter(video)).picture.rgb(), upright).mean() < 10


@pytest.mark.parametrize(("fps", "most"), [(30, 35), (2, 60)])
def test_spaced_frames_are_unharmed_and_leave_no_span_empty(tmp_path, fps, most):
    write_pan(tmp_path / "pan.mp4", 60, fps)
    with closing(VideoFile(tmp_path / "pan.mp4")) as video:
        every = {stamp_s: picture.rgb() for stamp_s, picture in video}
    with closing(VideoFile(tmp_path / "pan.mp4")) as video:
        some = {stamp_s: picture.rgb() for stamp_s, picture in video.spaced(0.2)}
    assert len(some) <= most and video.packets_read == len(every) == 60
    assert {int(5.0001 * s) for s in some} == {int(5.0001 * s) for s in every}
    assert all((rgb == every[stamp_s]).all() for stamp_s, rgb in some.items())


X264 = "keyint=30:scenecut=0:"
X265 = "keyint=30:scenecut=0:log-level=none:pools=none:"


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
@pytest.mark.parametrize(
    ("codec", "options", "has_holes"),
    [
        ("libx264", {"x264-params": X264 + "bframes=0"}, True),
        ("libx264", {"x264-params": X264 + "bframes=3:b-adapt=0:open-gop=1"}, False),
        ("libx264", {"x264-params": X264 + "bframes=0:intra-refresh=1:ref=1"}, False),
        ("libx265", {"x265-params": X265 + "bframes=0:open-gop=0"}, True),
        ("libx265", {"x265-params": X265 + "bframes=3:b-adapt=0:open-gop=1"}, True),
        ("mpeg2video", {"g": "30"}, False),
    ],
)
def test_what_only_leads_up_to_a_key_frame_is_left_out(tmp_path, suffix, codec, options, has_holes):
    path = tmp_path / f"pan{suffix}"
    write_pan(path, 150, codec=codec, options=options)
    with closing(VideoFile(path)) as video:
        every = {stamp_s: picture.rgb() for stamp_s, picture in video}
    with closing(VideoFile(path)) as video:
        some = {stamp_s: picture.rgb() for stamp_s, picture in video.spaced(0.2, lambda: 0.6)}
    assert all((rgb == every[stamp_s]).all() for stamp_s, rgb in some.items())
    assert not video.damaged_packets and min(some) == 0 and max(some) > 4.7
    assert np.diff(list(some)).max() < 0.75
    assert has_holes != any(0.7 < stamp_s % 1 < 0.95 and stamp_s < 4 for stamp_s in some)


def test_frames_that_stand_alone_are_decoded_only_once_a_hole(tmp_path):
    write_pan(tmp_path / "pan.mov", 90, codec="mjpeg", options={"qmax": "5"})
    with closing(VideoFile(tmp_path / "pan.mov")) as video:
        stamps_s = [stamp_s for stamp_s, _ in video.spaced(0.2, lambda: 0.51)]
    assert stamps_s[:-1] == pytest.approx(np.arange(0, 3, 0.5))


def test_a_hardware_decoder_that_is_not_there_leaves_it_to_software(tmp_path, monkeypatch):
    monkeypatch.setattr(video_files, "SOFTWARE_PIXELS", 0)
    monkeypatch.setattr(video_files, "hwdevices_available", lambda: ["d3d11va", "videotoolbox"])
    write_pan(tmp_path / "pan.mp4", 10)
    with closing(VideoFile(tmp_path / "pan.mp4")) as video:
        assert video.hardware is None and len(list(video)) == 10


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_hardware_decoder_is_used_if_it_gives_the_same_picture(tmp_path, monkeypatch, is_sound):
    class Device(VideoFile):
        """Its frames are bare NV12, as PyAV downloads them."""

        def _open(self, hardware):
            super()._open(None)
            self.is_on = bool(hardware)

        def _decode(self, packet):
            frames = super()._decode(packet)
            return list(map(downloaded, frames)) if self.is_on else frames

    def downloaded(frame):
        samples = frame.to_ndarray(format="nv12")
        bare = av.VideoFrame.from_ndarray(samples if is_sound else samples // 2, "nv12")
        bare.pts, bare.time_base = frame.pts, frame.time_base
        return bare

    path = tmp_path / "pan.mp4"
    write_pan(path, 10, degrees=90, options={"x264-params": "colormatrix=bt709"})
    with closing(VideoFile(path)) as video:
        expected = [picture.rgb() for _, picture in video]
    monkeypatch.setattr(video_files, "_devices", lambda frame: ["cuda"])
    with closing(Device(path)) as video:
        assert video.hardware == ("cuda" if is_sound else None)
        assert np.array_equal([picture.rgb() for _, picture in video], expected)


def test_bt709_is_not_read_as_bt601():
    frame = av.VideoFrame.from_ndarray(np.full((30, 50, 3), RUST, np.uint8))
    frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709")
    assert abs(picture_of(frame).rgb() - RUST).max() <= 3


@pytest.mark.parametrize("suffix", [".mkv", ".ts", ".nut"])
def test_a_recording_that_breaks_off_gives_what_came_before(tmp_path, suffix):
    path = write_video(tmp_path / f"video{suffix}", range(0, 2000, 40))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 20 <= len(stamps_of(path)) < 50


def test_damage_in_the_middle_costs_only_its_frames(tmp_path):
    path = write_video(tmp_path / "video.mp4", range(0, 2000, 40))
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 6000] = b"\xff" * 6000
    path.write_bytes(content)
    stamps = stamps_of(path)
    assert 40 <= len(stamps) < 50 and stamps[-1] == pytest.approx(1.96)


def test_each_wrong_file_gets_its_cause(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", range(0, 400, 40)).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    write_video(tmp_path / "raw.h264", range(0, 400, 40))
    causes = {"absent.mp4": "No such file", "cut.mp4": "cut off", "raw.h264": "no timestamps"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            stamps_of(tmp_path / name)

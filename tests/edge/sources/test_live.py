"""Live cameras: a real RTSP server, GStreamer's own plug-ins and the simulator's stream."""

import sys
import threading
import time
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import islice

import av
import numpy as np
import pytest

from wiltscout.errors import DeviceError
from wiltscout.picture import Picture
from wiltscout.sources import gstreamer
from wiltscout.sources import stream as streams
from wiltscout.sources.frame import Frame
from wiltscout.sources.live import BACKLOG_S, LiveCamera, open_camera
from wiltscout.sources.recording import Recording
from wiltscout.sources.settings import CameraSettings
from wiltscout.sources.tap import Tap
from wiltscout.sources.video import VideoFile
from wiltscout_tools.simulator.live import LiveAircraft
from wiltscout_tools.simulator.rehearsal import wait_until
from wiltscout_tools.simulator.survey import Survey

SURVEY = Survey(size=(256, 144), fps=10)
FPS, BITS = 20, 16
STRIPES = np.array([[200, 90, 40], [30, 140, 50], [235, 235, 235]], np.uint8)


def settings(source, **more):
    return CameraSettings(source=source, profile="unused", **more)


def frames_of(source, tap=None, **more):
    return closing(open_camera(settings(source, **more), SURVEY.camera, tap or Tap()))


@pytest.fixture(scope="module")
def gst():
    try:
        return gstreamer.modules()[0]
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def rtsp(gst):
    """Each frame shows, in stripes, which tick of the monotonic clock it was captured at."""
    import gi

    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GLib, GstRtspServer

    def configure(factory, media):
        ticks = []

        def capture(source, length):
            ticks.append(ticks[-1] + 1 if ticks else int(time.monotonic() * FPS) + 1)
            time.sleep(max(ticks[-1] / FPS - time.monotonic(), 0))
            stripes = np.repeat((ticks[-1] >> np.arange(BITS) & 1) * 200 + 20, 256 // BITS)
            planes = np.r_[np.tile(stripes, 144), np.full(256 * 72, 128)].astype(np.uint8)
            buffer = gst.Buffer.new_wrapped(planes.tobytes())
            buffer.pts = (ticks[-1] - ticks[0]) * gst.SECOND // FPS
            source.emit("push-buffer", buffer)

        media.get_element().get_by_name("eye").connect("need-data", capture)

    factory, server = GstRtspServer.RTSPMediaFactory(), GstRtspServer.RTSPServer()
    factory.set_launch(
        "( appsrc name=eye is-live=true format=time ! "
        f"video/x-raw,format=I420,width=256,height=144,framerate={FPS}/1 ! "
        "openh264enc gop-size=10 ! rtph264pay name=pay0 pt=96 )"
    )
    factory.connect("media-configure", configure)
    server.set_address("127.0.0.1")
    server.set_service("0")
    server.get_mount_points().add_factory("/eye", factory)
    attached, loop = server.attach(None), GLib.MainLoop()
    threading.Thread(target=loop.run, daemon=True).start()
    yield f"rtsp://127.0.0.1:{server.get_bound_port()}/eye"
    GLib.source_remove(attached)
    loop.quit()


def lags_s(frames):
    """Each stamp minus the capture time that its picture shows."""
    bits = [frame.picture.rgb()[70, 8::16, 1] > 128 for frame in frames]
    captured_s, cycle_s = np.dot(bits, 1 << np.arange(BITS)) / FPS, 2**BITS / FPS
    return ([frame.stamp_s for frame in frames] - captured_s + 1) % cycle_s - 1


@pytest.mark.parametrize(
    "how", [{"transport": "tcp"}, {"transport": "udp"}, {"decoder": "hardware"}]
)
def test_rtsp_frames_carry_their_capture_time_even_when_read_late(rtsp, monkeypatch, how):
    monkeypatch.setattr(gstreamer, "HARDWARE_DECODER", "avdec_h264")
    monkeypatch.setattr(gstreamer, "FROM_HARDWARE", "identity")
    tap = Tap()
    with frames_of(rtsp, tap, **how) as frames:
        taken = list(islice(frames, 15))
        time.sleep(0.6)
        taken += islice(frames, 15)
    lags = lags_s(taken)
    assert tap.decoder == how.get("decoder", "software")
    assert np.ptp(lags) < 0.1  # stamping on arrival would give 0.6
    assert lags.min() > -0.01 and lags.max() < 1


def test_a_reader_that_falls_far_behind_skips_to_the_present(rtsp):
    tap = Tap()
    with frames_of(rtsp, tap) as frames:
        first = next(frames)
        time.sleep(2.5)
        assert next(frames).stamp_s > first.stamp_s + 1.5
    assert tap.lost["decoder behind"] > 20


def test_a_recording_has_the_same_pictures_and_stamps_across_a_reconnection(rtsp, tmp_path):
    starts, taken = [], []
    with (tmp_path / "a.mkv").open("wb") as file:
        tap = Tap(recording=Recording(lambda first_s: starts.append(first_s) or file))
        for _ in range(2):
            with frames_of(rtsp, tap) as frames:
                taken += islice(frames, 25)
        tap.recording.close()
    whole = (tmp_path / "a.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[:-20])
    with closing(VideoFile(tmp_path / "cut.mkv", *starts)) as video:
        replayed = list(video)
    assert replayed[0].stamp_s < taken[24].stamp_s < taken[25].stamp_s < replayed[-1].stamp_s
    pairs = [(a, b) for a in taken for b in replayed if abs(a.stamp_s - b.stamp_s) < 0.001]
    assert len(pairs) > 15
    assert all(np.array_equal(a.picture.planes[0], b.picture.planes[0]) for a, b in pairs)


def test_an_error_does_not_show_the_password(rtsp):
    wrong = rtsp.replace("//", "//admin:hunter2@") + "s"
    with pytest.raises(DeviceError, match="404") as error, frames_of(wrong) as frames:
        next(frames)
    assert "hunter2" not in str(error.value) + settings(wrong).name
    assert "hunter2" not in settings(f"{rtsp}?user=admin&password=hunter2").name


@pytest.mark.parametrize("layout", ["NV12", "I420", "BGRx"])
def test_a_gstreamer_pipeline_gives_true_colours_on_our_clock(gst, layout):
    source = "gst:videotestsrc is-live=true pattern=solid-color foreground-color=0xffc04020 ! "
    before_s = time.monotonic()
    with frames_of(f"{source}video/x-raw,format={layout},width=250,height=142") as frames:
        first, second = islice(frames, 2)
    assert before_s - 0.1 < first.stamp_s < second.stamp_s < time.monotonic() + 0.1
    assert first.picture.size == (250, 142)
    assert np.abs(first.picture.rgb().astype(int) - [0xC0, 0x40, 0x20]).max() <= 3


@pytest.fixture
def argus(gst, monkeypatch, tmp_path):
    """Like NVIDIA's source, 720p of BT.601 whose caps name no colorimetry. It ends by itself."""
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    shape = "video/x-raw,format=NV12,width=1280,height=720,framerate=30/1"
    return (
        "gst:videotestsrc name=nvarguscamerasrc is-live=true num-buffers=3 pattern=solid-color "
        f"foreground-color=0xffc04020 ! {shape},colorimetry=bt601 ! "
        f"capssetter replace=true caps={shape}"
    )


def test_a_csi_camera_gives_true_colours(argus, tmp_path):
    with frames_of(argus) as frames:
        assert np.abs(next(frames).picture.rgb().astype(int) - [0xC0, 0x40, 0x20]).max() <= 3
    assert not list(tmp_path.iterdir())


def test_a_lost_csi_camera_asks_for_its_service_to_be_restarted(argus, tmp_path):
    with pytest.raises(DeviceError), frames_of(argus) as frames:
        list(frames)
    assert (tmp_path / "restart-camera").exists()


def test_a_csi_camera_is_asked_for_no_more_than_its_sensor_gives():
    assert settings("csi:0").fps_at((4608, 2592)) == 14
    assert settings("csi:0").fps_at((1920, 1080)) == 30
    assert settings("csi:0", fps=10).fps_at((4608, 2592)) == 10


def test_a_protocol_that_pyav_lacks_is_named(monkeypatch):
    real_open = av.open
    monkeypatch.setattr(av, "open", lambda _, **options: real_open("unheard://", **options))
    with pytest.raises(DeviceError, match="PyAV has no srt"), frames_of("srt://camera") as frames:
        next(frames)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("gst:nosuchsrc", "nosuchsrc"), ("gst:videotestsrc is-live=true num-buffers=1", "ended")],
)
def test_a_broken_pipeline_says_why(gst, source, cause):
    with pytest.raises(DeviceError, match=cause), frames_of(source) as frames:
        list(frames)


def test_without_gstreamer_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gi", None)
    with pytest.raises(DeviceError, match="python3-gi"):
        gstreamer.modules.__wrapped__()


@pytest.mark.parametrize(("codec", "layout"), [("mjpeg", "yuvj422p"), ("rawvideo", "yuyv422")])
def test_what_a_v4l2_camera_sends_keeps_the_kernels_stamps(monkeypatch, tmp_path, codec, layout):
    stamps_ms = round(time.monotonic() * 1000) - 400 + 40 * np.arange(5)
    with av.open(tmp_path / "device.nut", "w") as device:
        stream = device.add_stream(codec, 1000, width=256, height=144, pix_fmt=layout)
        for stamp_ms in stamps_ms.tolist():
            frame = av.VideoFrame.from_ndarray(np.full((144, 256, 3), [200, 90, 40], np.uint8))
            frame.pts, frame.time_base = stamp_ms, Fraction(1, 1000)
            device.mux(stream.encode(frame))
    monkeypatch.setattr(streams, "open_container", lambda *_: av.open(tmp_path / "device.nut"))
    monkeypatch.setattr(streams, "BEHIND_S", 60)
    tap = Tap(recording=Recording(lambda first_s: recorded))
    with (tmp_path / "a.mkv").open("wb") as recorded, frames_of("/dev/v4l/fake", tap) as frames:
        taken = list(islice(frames, 5))
        tap.recording.close()
    assert [frame.stamp_s for frame in taken] == pytest.approx(stamps_ms / 1000, abs=1e-5)
    assert np.abs(taken[0].picture.rgb().astype(int) - [200, 90, 40]).max() <= 4
    if codec == "mjpeg":
        with closing(VideoFile(tmp_path / "a.mkv")) as video:
            assert len(list(video)) == 5


@pytest.fixture
def usb_camera(gst, monkeypatch, tmp_path):
    """Opens an MJPEG camera on a Jetson whose decoder is stood in for. It sends three stripes."""
    with av.open(tmp_path / "device.nut", "w") as device:
        stream = device.add_stream("mjpeg", 1000, width=384, height=144, pix_fmt="yuvj422p")
        for stamp_ms in round(time.monotonic() * 1000) - 400 + 10 * np.arange(20):
            frame = av.VideoFrame.from_ndarray(np.tile(STRIPES.repeat(128, 0), (144, 1, 1)))
            frame.pts, frame.time_base = int(stamp_ms), Fraction(1, 1000)
            device.mux(stream.encode(frame))
    monkeypatch.setattr(streams, "open_container", lambda *_: av.open(tmp_path / "device.nut"))
    monkeypatch.setattr(streams, "BEHIND_S", 60)
    monkeypatch.setattr(gstreamer, "has_hardware_decoder", lambda codec: True)
    monkeypatch.setattr(gstreamer, "HARDWARE_JPEG", "jpegdec")
    pull = gstreamer._Pipeline.pull  # a file comes all at once, so the decoder is given time
    monkeypatch.setattr(gstreamer._Pipeline, "pull", lambda self, _: pull(self, 0.05))

    def middles(after_decoder, tap):
        monkeypatch.setattr(gstreamer, "FROM_HARDWARE", after_decoder)
        with frames_of("/dev/v4l/fake", tap) as frames:
            return np.array([f.picture.rgb()[72, 64::128] for f in islice(frames, 3)], int)

    return middles


@pytest.mark.parametrize("colorimetry", ["1:4:0:0", "bt601", "bt709"])
def test_hardware_jpegs_get_their_colours_whatever_the_decoder_says(usb_camera, colorimetry):
    tap = Tap()
    converted = f"videoconvert ! video/x-raw,format=NV12,colorimetry={colorimetry}"
    middles = usb_camera(f"{converted} ! capssetter caps=video/x-raw,colorimetry=2:3:0:0", tap)
    assert tap.decoder == "hardware" and abs(middles - STRIPES).max() <= 5


def test_hardware_that_spoils_a_jpeg_gives_way_to_software(usb_camera):
    tap = Tap()
    with pytest.raises(DeviceError, match="differs from software's"):
        usb_camera("videobalance hue=0.5", tap)
    assert abs(usb_camera("identity", tap) - STRIPES).max() <= 4 and tap.decoder == "software"


def test_a_missing_v4l2_device_says_so():
    with pytest.raises(DeviceError, match="No such file"), frames_of("/dev/v4l/none") as frames:
        next(frames)


@pytest.mark.parametrize("fault", ["camera_unplugged", "camera_stalled"])
def test_a_lost_camera_comes_back_by_itself(fault):
    with LiveAircraft(SURVEY) as aircraft:
        opener = partial(open_camera, settings(aircraft.camera), SURVEY.camera)
        with LiveCamera(opener, SURVEY.camera) as camera:
            wait_until(lambda: camera.frames)
            aircraft.inject(fault)
            wait_until(lambda: camera.fault)
            aircraft.faults.clear()
            mended_s = time.monotonic()
            wait_until(lambda: camera.latest_s > mended_s)


def test_frames_wait_for_their_pose_and_stale_ones_are_counted():
    picture, released_s = Picture.from_rgb(np.zeros((144, 256, 3), np.uint8)), 0.0
    camera = LiveCamera(
        lambda tap: (Frame(1 + n / 30, picture) for n in range(30)),
        SURVEY.camera,
        lambda: released_s,
    )
    camera.work()
    assert camera.take(0) is None
    released_s = 1.81
    assert camera.take(0).stamp_s == pytest.approx(released_s - BACKLOG_S, abs=1 / 30)
    assert camera.tap.lost == {"dropped": 16}

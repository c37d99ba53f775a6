import struct
from fractions import Fraction
from math import nan, radians

import av
import numpy as np
import pytest
from pyproj import Geod

from wiltscout.errors import BadFile
from wiltscout.videos.embedded import read_embedded
from wiltscout.videos.path import SmoothPath
from wiltscout.videos.subtitles import parse_subtitles, read_subtitles

NOON_S = 1_809_432_000  # 2027-05-04 12:00
FIELDS = [
    "lat",
    "lon",
    "above_home_m",
    "altitude_m",
    "yaw_deg",
    "pitch_deg",
    "zoom",
    "equivalent_mm",
    "clock_s",
]
ENTERPRISE = (
    "FrameCnt: 0 2027-05-04 12:00:00.250\n[iso: 170] [focal_len: 24.00] [dzoom_ratio: 2.00], "
    "[latitude: 36.500001] [longitude: 28.400002] [rel_alt: 80.500 abs_alt: 428.593] "
    "[gb_yaw: -4.5 gb_pitch: -89.9 gb_roll: 0.0]"
)
DIALECTS = {
    ENTERPRISE: (36.500001, 28.400002, 80.5, 428.593, -4.5, -89.9, 2, 24, NOON_S + 0.25),
    '<font size="36">SrtCnt : 1, DiffTime : 33ms\n2027-05-04 12:00:00,125,808\n[focal_len : 220] '
    "[dzoom_ratio: 10000, delta:0],[latitude : -36.5] [longtitude : -28.4] [altitude: 117.0] "
    "[Drone: Yaw:-62.1, Pitch: 2.7, Roll: 1.6] </font>": (
        -36.5,
        -28.4,
        nan,
        117,
        nan,
        nan,
        1,
        22,
        NOON_S + 0.125,
    ),
    "2027.05.04 12:00:00\nGPS(36.5000,28.4000,0.0M) BAROMETER:80.3M": (
        36.5,
        28.4,
        80.3,
        *[nan] * 5,
        NOON_S,
    ),
    "HOME(28.3000,36.4000) 2027.05.04 12:00:00\nGPS(28.4000,36.5000,16) BAROMETER:1.9\nISO:100": (
        36.5,
        28.4,
        1.9,
        *[nan] * 5,
        NOON_S,
    ),
    "F/2.8, SS 30, DZOOM 1.000, GPS (-121.7000, 48.0700, 17), D 221.2m, H -3.70m, H.S 2.8m/s": (
        48.07,
        -121.7,
        -3.7,
        nan,
        nan,
        nan,
        1,
        nan,
        nan,
    ),
    "RTK (28.4, 36.5, 15), HOME (28.3, 36.4, -57.98m), D 698.70m, H 85.80m, H.S 0.00m/s, "
    "F.PRY (2.7°, -7.0°, 110.1°), G.PRY (-84.4°, 0.0°, 113.4°)": (
        36.5,
        28.4,
        85.8,
        nan,
        113.4,
        -84.4,
        nan,
        nan,
        nan,
    ),
}


def srt(*texts):
    return "\n".join(
        f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n" for n, text in enumerate(texts)
    )


@pytest.mark.parametrize("words", DIALECTS, ids=range(len(DIALECTS)))
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n")]
)
def test_every_dialect(tmp_path, words, encoding, newline):
    (tmp_path / "a.SRT").write_text(srt(words, words), encoding, newline=newline)
    rows = read_subtitles(tmp_path / "a.SRT").rows
    assert rows["time_s"].tolist() == [0, 1]
    assert rows[FIELDS][1].tolist() == pytest.approx(DIALECTS[words], nan_ok=True, abs=1e-7, rel=0)


def test_moments_before_the_fix_and_after_a_cut_are_left_out(tmp_path):
    unfixed = ENTERPRISE.replace("36.500001", "0.000000").replace("28.400002", "0.000000")
    (tmp_path / "a.SRT").write_text(
        srt(unfixed, ENTERPRISE, ENTERPRISE[: ENTERPRISE.index(".400002")])
    )
    assert read_subtitles(tmp_path / "a.SRT").rows["time_s"].tolist() == [1]


@pytest.mark.parametrize(
    ("text", "reason"),
    [(srt("[iso : 100] [fnum : 280]"), "no position"), ("hello", "no subtitles")],
)
def test_refusals(tmp_path, text, reason):
    (tmp_path / "a.SRT").write_text(text)
    with pytest.raises(BadFile, match=reason):
        read_subtitles(tmp_path / "a.SRT")


@pytest.mark.parametrize(
    ("name", "first", "step_deg"),
    [
        ("MAVIC3.srt", (3.41531, -3.3744, -2.4), 1e-5),
        ("air2s.srt", (41.424724, 2.234156, 117), 1e-6),
        ("broken_incomplete2.SRT", (-34.86995, -57.823395, 74.726), 1e-6),
        ("matrice_300.srt", (36.6146, -6.112, 0.3), 1e-4),
        ("mavic_mini.SRT", (48.0771, -121.7458, 200.7), 1e-4),
        ("mavic_pro.SRT", (-20.2533, 149.0251, 1.9), 1e-4),
        ("p4_rtk.SRT", (-34.237922, -58.851745, 85.8), 1e-6),
    ],
)
def test_real_files_give_a_path_that_keeps_to_their_positions(shared, name, first, step_deg):
    cues = read_subtitles(shared / "data/telemetry/dji-srt" / name)
    rows = cues.rows
    height = "altitude_m" if np.isnan(rows["above_home_m"][0]) else "above_home_m"
    assert rows[["lat", "lon", height]][0].tolist() == pytest.approx(first)
    assert cues.step_deg == pytest.approx(step_deg)
    path = SmoothPath(cues, height)
    lat, lon = path.frame.lat_lon(path.at(rows["time_s"]))
    misses_m = Geod(ellps="WGS84").inv(lon, lat, rows["lon"], rows["lat"])[2]
    assert misses_m.max() < 1.5 + 1.5 * step_deg * 111_000


@pytest.mark.parametrize(
    ("decimals", "fix_hz", "cue_hz", "most_m"),
    [(6, 10, 30, 0.15), (6, 1, 30, 0.3), (6, 1, 1, 0.15), (4, 1, 1, 2.5)],
)
def test_held_and_rounded_positions_are_smoothed(decimals, fix_hz, cue_hz, most_m):
    def true(time_s):  # a circle of 100 m, at 8 m/s
        turn = 0.08 * np.asarray(time_s)
        lon, lat, _ = Geod(ellps="WGS84").fwd(
            *np.broadcast_arrays(128.4, 36.5, np.degrees(turn), 100.0)
        )
        return lat, lon

    times_s = np.arange(60 * cue_hz) / cue_hz
    held = zip(times_s, *true(np.arange(60 * cue_hz) * fix_hz // cue_hz / fix_hz), strict=True)
    words = "[latitude: {1:.{0}f}] [longitude: {2:.{0}f}] [rel_alt: 50.0]"
    path = SmoothPath(
        parse_subtitles((t, words.format(decimals, *at)) for t, *at in held), "above_home_m"
    )
    asked_s = np.arange(2, 57, 0.23)
    misses_m = np.linalg.norm(
        path.at(asked_s)[:, :2] - path.frame.north_east(*true(asked_s)), axis=1
    )
    assert misses_m.mean() < most_m
    assert np.isnan(path.at(np.array([-5.0, 65.0]))).all()


def protobuf(**fields):
    """Fields named `f1`, `f2`...: bytes nest, an int is a varint, and a pair is (code, number)."""

    def varint(number):
        number %= 1 << 64
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    data = b""
    for name, value in fields.items():
        key = int(name[1:]) << 3
        if isinstance(value, bytes):
            data += varint(key | 2) + varint(len(value)) + value
        elif isinstance(value, int):
            data += varint(key) + varint(value)
        else:
            data += varint(key | {"d": 1, "f": 5}[value[0]]) + struct.pack(f"<{value[0]}", value[1])
    return data


def video_with(path, packets):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 1)
        video.codec_context.width = video.codec_context.height = 64
        track = container.add_mux_stream("mov_text", time_base=Fraction(1, 1000))
        for second, data in enumerate(packets):
            container.mux(video.encode(av.VideoFrame(64, 64, "yuv420p")))
            packet = av.Packet(data)
            packet.stream, packet.time_base = track, Fraction(1)
            packet.pts = packet.dts = second
            packet.duration = 1
            container.mux(packet)
        container.mux(video.encode())
    return path


def test_subtitles_inside_the_video(tmp_path):
    data = struct.pack(">H", len(ENTERPRISE)) + ENTERPRISE.encode()
    rows = read_embedded(video_with(tmp_path / "a.mp4", [data] * 3)).rows
    assert rows["time_s"].tolist() == [0, 1, 2]
    assert rows[FIELDS][2].tolist() == pytest.approx(DIALECTS[ENTERPRISE])


@pytest.mark.parametrize("protocol", ["wm265e", "toaster"])
def test_a_protobuf_track(tmp_path, protocol):
    place = protobuf(f2=("d", radians(-36.5)), f3=("d", radians(128.4)))
    aircraft = protobuf(f4=protobuf(f1=place, f2=428_593), f5=protobuf(f1=("f", 80_500)))
    frame = protobuf(
        f2=protobuf(f6=protobuf(f1=("f", 2))),
        f3=aircraft,
        f4=protobuf(f3=protobuf(f1=-899, f3=1234)),
    )
    first = protobuf(f1=protobuf(f1=protobuf(f1=f"dvtm_{protocol}.proto".encode())), f3=frame)
    packets = [first, b"\xff\xff", protobuf(f3=frame)]
    video = video_with(tmp_path / "a.mp4", packets)
    video.write_bytes(video.read_bytes().replace(b"tx3g", b"djmd").replace(b"sbtl", b"meta"))
    if protocol == "toaster":
        with pytest.raises(BadFile, match="unknown kind"):
            read_embedded(video)
        return
    cues = read_embedded(video)
    assert cues.camera.profile == "dji-mavic-3e" and cues.rows["time_s"].tolist() == [0, 2]
    assert cues.rows[FIELDS][1].tolist() == pytest.approx(
        (-36.5, 128.4, 80.5, 428.593, 123.4, -89.9, 2, nan, nan), nan_ok=True
    )

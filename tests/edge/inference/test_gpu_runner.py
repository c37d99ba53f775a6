"""The runner and the TensorRT engine's own logic: the real pycuda and cuda-bindings, no GPU."""

import shutil
import sys
import threading
from ctypes.util import find_library
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from stub_driver import load_driver
from stub_tensorrt import TensorRt
from wiltscout.errors import DeviceError
from wiltscout.inference.detector import Detector
from wiltscout.inference.gpu import engine, runner, tensorrt_engine
from wiltscout.inference.gpu.sampling import sample, tables_for
from wiltscout.inference.model import INPUT, Model
from wiltscout.inference.tiling import tiling_for
from wiltscout.picture import Picture

OUT_OF_MEMORY, NO_DEVICE, ILLEGAL_ADDRESS, CAPTURE_INVALIDATED = 2, 100, 700, 901
GREY = Picture.from_rgb(np.full((8, 8, 3), 128, np.uint8))


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    if not (find_spec("pycuda") and find_spec("cuda")):
        pytest.skip("it needs pycuda and cuda-bindings, which .ci/run installs")
    if find_library("cuda"):
        pytest.skip("the stub would hide this machine's real driver")
    return load_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def gpu(driver, monkeypatch, tmp_path):
    """Whatever a test does, it must leave nothing on the GPU and misuse no call."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    driver.reset()
    driver.tensorrt = TensorRt(driver)
    monkeypatch.setitem(sys.modules, "tensorrt", driver.tensorrt)
    yield driver
    assert not driver.mistakes, driver.mistakes[0]
    assert not driver.retained
    assert not any([driver.pushed, driver.memory, driver.streams, driver.events, driver.graphs])


@pytest.fixture(scope="module")
def pictures(views):
    return [Picture.i420_from_rgb(view[200:328, 300:556].copy()) for view in views]


@pytest.fixture(scope="module")
def reference(model):
    """Each tile's candidates in FP32. As on a GPU, its pixels are never rounded to bytes."""
    session = onnxruntime.InferenceSession(model.graph)

    def candidates(picture, tiling):
        shapes = tuple(plane.shape for plane in picture.planes)
        frame = np.concatenate([plane.ravel() for plane in picture.planes])
        for origin in tiling.origins:
            tile = sample(frame, *tables_for(shapes, picture.rgb_from_planes, tiling, origin))
            yield session.run(None, {INPUT: tile[None].astype(np.float32)})[0][0]

    return candidates


def assert_as_on_the_cpu(detector, reference, jobs):
    """All are started before any is waited for, so every slot is reused under pressure."""
    waits = [detector.backend.start(*job) for job in jobs]
    for job, wait in zip(jobs, waits, strict=True):
        for found, expected in zip(wait(), reference(*job), strict=True):
            assert found[:30, 4] == pytest.approx(expected[:30, 4], abs=0.005, rel=0.01)


def whole(pictures):
    return [(picture, tiling_for(picture.size, 1.0, 1280)) for picture in pictures]


def test_each_frame_in_flight_gets_its_own_boxes(gpu, model, reference, pictures):
    with Detector(model) as detector:
        assert detector.backend.name == "tensorrt"
        assert_as_on_the_cpu(detector, reference, whole(pictures))
    assert gpu.calls["cuGraphLaunch"] == len(pictures) - runner.DEPTH
    assert gpu.bytes_back == len(pictures) * 1000 * 6 * 4
    assert len(gpu.threads) == 1 and threading.get_ident() not in gpu.threads
    assert gpu.stream_flags == [1, 1]  # CU_STREAM_NON_BLOCKING


def test_a_flight_between_two_scales_captures_each_only_once(gpu, model, reference, pictures):
    jobs = [
        (picture, tiling_for(picture.size, scale, 1280))
        for scale in (0.5, 0.63) * 3
        for picture in pictures[: runner.DEPTH]
    ]
    with Detector(model, "tensorrt") as detector:
        assert_as_on_the_cpu(detector, reference, jobs)
    assert gpu.calls["cuStreamBeginCapture"] == 2 * runner.DEPTH
    assert gpu.calls["cuGraphLaunch"] == len(jobs) - 2 * runner.DEPTH


def test_the_oldest_shapes_give_way(gpu, model, reference, pictures):
    widths = [64 + 32 * (n % (runner.KEPT_SHAPES + 1)) for n in range(12)]
    cropped = [
        picture.crop(0, 0, width, 64) for picture, width in zip(pictures, widths, strict=True)
    ]
    with Detector(model, "tensorrt") as detector:
        assert_as_on_the_cpu(detector, reference, whole(cropped))
    assert gpu.calls["cuStreamSynchronize"] > 0


def test_sizes_formats_and_tiles_may_change_in_flight(gpu, model, reference, pictures, views):
    tiled = [(picture, tiling_for(picture.size, 1.26, 192)) for picture in pictures[:6]]
    cropped = Picture.from_rgb(views[0]).crop(100, 100, 301, 233)
    with Detector(model, "tensorrt") as detector:
        assert_as_on_the_cpu(detector, reference, [*tiled, *whole([cropped]), *tiled[:2]])


@pytest.mark.parametrize("limit", [(engine, "FRAME_BYTES", 1), (runner, "MAX_TILES", 2)])
def test_a_picture_too_large_for_a_slot(gpu, model, reference, views, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    picture = Picture.from_rgb(views[0][:200, :400])
    with Detector(model, "tensorrt", 160) as detector:
        assert_as_on_the_cpu(detector, reference, [(picture, tiling_for(picture.size, 1.0, 160))])


@pytest.mark.parametrize("trouble", ["no bindings", "capture fails"])
def test_runs_without_cuda_graphs(gpu, model, reference, pictures, monkeypatch, trouble):
    if trouble == "no bindings":
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    gpu.failing = {"cuStreamEndCapture": CAPTURE_INVALIDATED}
    with Detector(model, "tensorrt") as detector:
        assert_as_on_the_cpu(detector, reference, whole(pictures[:6]))
    assert gpu.calls["cuGraphLaunch"] == 0


def test_an_engine_is_rebuilt_only_when_it_is_stale(gpu, model):
    def builds(model=model, input_px=None):
        before = gpu.tensorrt.builds
        Detector(model, "tensorrt", input_px).close()
        return gpu.tensorrt.builds - before

    assert (builds(), builds()) == (1, 0)
    (path,) = tensorrt_engine.engine_folder().iterdir()
    for cut_off in path.read_bytes()[:1000], b"":
        path.write_bytes(cut_off)
        assert (builds(), builds()) == (1, 0)
    assert builds(replace(model, sha256="another")) == builds(input_px=640) == 1
    gpu.name = "Another GPU"
    assert builds() == 1
    gpu.tensorrt.__version__ = "11.4.1"
    assert builds() == 1


def test_flies_though_the_cache_cannot_be_written(gpu, model, caplog):
    tensorrt_engine.engine_folder().touch()
    Detector(model, "tensorrt").close()
    assert "Cannot keep the engine" in caplog.text


def test_a_cuda_error_is_one_line_and_the_exit_is_clean(gpu, model, pictures):
    with Detector(model, "tensorrt") as detector:
        detector.detect(pictures[0])
        gpu.failing = {"*": ILLEGAL_ADDRESS}
        with pytest.raises(DeviceError, match="The GPU failed: cuMemcpyHtoDAsync"):
            list(detector.stream((None, picture, None) for picture in pictures))


def test_a_passing_fault_costs_only_its_own_frame(gpu, model, reference, pictures):
    with Detector(model, "tensorrt") as detector:
        gpu.failing = {"*": OUT_OF_MEMORY}
        with pytest.raises(DeviceError):
            detector.detect(pictures[0])
        gpu.failing = {}
        assert_as_on_the_cpu(detector, reference, whole(pictures[:6]))


def test_auto_says_why_it_falls_back_to_the_cpu(gpu, model, caplog):
    gpu.failing = {"*": NO_DEVICE}
    with Detector(model) as detector:
        assert len(detector.detect(GREY)) == 0
        assert detector.backend.name in ("openvino", "onnxruntime")
    assert "Not using tensorrt. The GPU failed: cuInit" in caplog.text


def test_compile_builds_and_checks(gpu, cli):
    figures = cli("compile", "--input-size", 512, "--json").json
    assert (
        figures["backend"] == "tensorrt" and gpu.tensorrt.builds == 1 and gpu.calls["cuGraphLaunch"]
    )
    assert figures["boxes_checked"] > 20 and figures["agreement"] > 0.95


def test_compile_tunes_for_the_configs_camera_and_the_daemon_takes_that_engine(
    gpu, cli, model, tmp_path, monkeypatch
):
    monkeypatch.setattr("wiltscout_tools.doctor.crosscheck._pictures", lambda _: [GREY])
    shutil.copy(model.path, tmp_path / "own.onnx")
    text = (Path(__file__).parents[3] / "systemd/config.toml").read_text()
    config = tmp_path / "config.toml"
    config.write_text(text.replace("[detector]", '[detector]\nmodel = "own.onnx"'))
    Detector(model, "tensorrt").close()
    for _ in range(2):
        assert cli("compile", "--config", config, "--json").json["model"].endswith("own.onnx")
    Detector(Model.load(tmp_path / "own.onnx"), "tensorrt").close()
    assert gpu.tensorrt.builds == 2 and len(list(tensorrt_engine.engine_folder().iterdir())) == 1
    assert gpu.tensorrt.limits == {"workspace": 2**30}
    # The IMX219's 1920 pixels span 42 m from 60 m up.
    usual_width = gpu.tensorrt.profile["column_at"][1][-1]
    assert usual_width == pytest.approx(42 / model.card.gsd_m, rel=0.2)


def test_compile_refuses_an_engine_with_other_boxes(gpu, cli):
    gpu.drops_downloads = True
    assert "do not fly on it" in cli("compile", "--input-size", 512).error

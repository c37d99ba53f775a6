import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from wiltscout.inference.model import SHIPPED, Model
from wiltscout.inference.torchscript import Script
from wiltscout.picture import Picture
from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.data import labelled, splits
from wiltscout_models.data.folders import Reading
from wiltscout_models.hardware import Hardware
from wiltscout_models.heat_maps import heat_map
from wiltscout_models.networks.levels import MEAN_RGB
from wiltscout_models.recipe import KEPT, Recipe
from wiltscout_models.threads import Threads
from wiltscout_models.training import Training
from wiltscout_tools.benchmarks.training import paint_dataset

BRIEF = "--batch", 6, "--crop", 96, "--gsd", 0.1, "--device", "cpu"


@pytest.fixture(scope="module")
def trained(cli, discs, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "discs.onnx"
    ran = cli("train", discs, *BRIEF, "--steps", 80, "--validations", 2, "--out", out, "--json")
    return out, ran.json


@pytest.fixture(scope="module")
def dataset(discs):
    return labelled.load([discs], Reading(), 0.1)


def training(dataset, start=None, **recipe):
    recipe = Recipe(**{"batch": 2, "crop_px": 64, "steps": 6} | recipe)
    split = splits.train_and_val(dataset.pictures)
    return Training(dataset, split, recipe, Hardware.choose("cpu"), start)


def test_levels_come_before_the_spoiling_in_training_and_are_in_the_model(dataset):
    def dimmed(picture):
        return replace(picture, rgb=picture.rgb // 4 + np.uint8(10))

    dim = replace(dataset, pictures=list(map(dimmed, dataset.pictures)))
    run = training(dim, network="sebie-yolov5+levels", batch=16, scales=(1, 1, 1))
    seen = []
    for network in (run.network, run.average):
        network.backbone.register_forward_pre_hook(lambda _, pixels: seen.append(pixels[0]))
    run.advance()
    run.average(torch.full((1, 3, 64, 64), 0.1))
    taught, flown = (pixels.mean((1, 2, 3)) for pixels in seen)
    assert flown.item() == pytest.approx(np.mean(MEAN_RGB), abs=1e-4)
    assert taught.mean().item() == pytest.approx(flown.item(), abs=0.08) and taught.std() > 0.03


def test_a_model_learns_and_its_export_scores_the_same(cli, discs, trained, tmp_path):
    out, report = trained
    assert report["ap50"] > 0.6
    assert [row["step"] for row in report["history"]] == [40, 80]
    card = Model.load(out).card
    assert (card.labels, card.gsd_m, card.confidence) == (["sick_tree"], 0.1, report["confidence"])

    scored = cli("eval", discs, "--model", out, "--plots", tmp_path, "--stress", "--json").json
    assert scored["ap50"] == pytest.approx(report["ap50"], abs=0.08)
    assert scored["classes"]["sick_tree"]["boxes"] == sum(scored["confusion"][0]) == 30
    assert scored["crown_ap"] == pytest.approx(report["crown_ap"], abs=0.08)
    assert len({figures["ap50_95"] for figures in scored["stress"].values()}) > 4
    assert {path.name for path in tmp_path.iterdir()} == {"curves.png", "confusion.png"}


def test_eval_sets_the_threshold_in_both_files(cli, discs, trained, tmp_path):
    for suffix in (".onnx", ".torchscript"):
        shutil.copy(trained[0].with_suffix(suffix), tmp_path)
    model = tmp_path / "discs.onnx"
    ran = cli("eval", discs, "--model", model, "--confidence", 0.123, "--set-threshold")
    assert "sick_tree" in ran.out
    script = Script.read(model.with_suffix(".torchscript"))
    assert script.card.confidence == Model.load(model).card.confidence == 0.123


def test_heat_lies_on_the_crowns(cli, dataset, trained, tmp_path):
    saved, picture = Checkpoint.load(trained[0]), dataset.pictures[-1]
    heat = heat_map(saved.network, saved.card, Picture.from_rgb(picture.rgb), 1.0, None)
    red = picture.rgb[..., 0] > picture.rgb[..., 1]
    assert heat[red].mean() > 2 * heat[~red].mean()
    models = "--model", trained[0], "--model", "shipped"
    (file,) = cli("explain", picture.source.path, *models, "--out", tmp_path, "--json").json[
        "heat_maps"
    ]
    with Image.open(file) as panels:
        assert panels.size == (3 * 128, 128)


@pytest.mark.parametrize("network", ["yolov8", "yolo-cngd"])
def test_the_anchor_free_networks_learn(dataset, network):
    run = training(dataset, network=network, steps=50, batch=6)
    for _ in range(50):
        run.advance()
    assert run.validate()["ap50"] > 0.3


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(dataset, tmp_path):
    unbroken, resumed, reseeded = training(dataset), training(dataset), training(dataset, seed=1)
    for _ in range(3):
        unbroken.advance()
    unbroken.save(tmp_path / "paused.pt")
    resumed.resume(tmp_path / "paused.pt")
    for run in (unbroken, resumed, reseeded):
        while run.step < 6:
            run.advance()
    ends = [run.average.state_dict() for run in (unbroken, resumed, reseeded)]
    assert all(torch.equal(ends[0][name], ends[1][name]) for name in ends[0])
    assert not torch.equal(ends[0]["heads.0.weight"], ends[2]["heads.0.weight"])


def test_anchors_are_fitted_to_the_crowns(dataset):
    anchors = training(dataset, scales=(4, 4, 4)).network.anchors
    assert 4 * 18 < anchors.min() < anchors.max() < 4 * 48


def test_fine_tuning_the_shipped_model_to_two_classes_keeps_what_it_knows(dataset):
    two = labelled.Dataset("two", ["sick_tree", "sick_other"], 0.09, dataset.pictures)
    shipped, pixels = Checkpoint.load("shipped"), torch.rand(1, 3, 64, 64)
    tuned = training(two, shipped, network=shipped.card.network).average
    (old, old_scores), (new, new_scores) = (n.decode(n(pixels)) for n in (shipped.network, tuned))
    assert torch.allclose(old, new, atol=0.01)
    assert (old_scores.shape[2], new_scores.shape[2]) == (1, 2)


def test_keep_blends_the_start_into_the_result_and_leaves_its_statistics(dataset, trained):
    start = Checkpoint.load(trained[0])
    run = training(dataset, start, keep=0.25)
    run.advance()
    old, new, result = (n.state_dict() for n in (start.network, run.network, run.average))
    assert not torch.equal(old["heads.0.weight"], new["heads.0.weight"])
    for name in old:
        if "running" in name:
            assert torch.equal(result[name], old[name])
        elif name.endswith("weight"):
            assert torch.allclose(result[name], 0.25 * old[name] + 0.75 * new[name], atol=1e-6)


def test_mining_finds_the_crowns_that_lost_their_labels(dataset, trained):
    pictures = [labelled.Labelled(p.source, p.rgb, p.boxes[:1]) for p in dataset.pictures]
    sparse = labelled.Dataset("sparse", dataset.labels, 0.1, pictures)
    start = Checkpoint.load(trained[0])
    relabelled = training(sparse, start, mine="crowns")
    added = sum(len(picture.boxes) - 1 for picture in relabelled.crops.pictures)
    assert relabelled.card.provenance["model_labelled_crowns"] == added >= 5
    assert all(len(picture.boxes) == 1 for picture in relabelled.held_out)
    assert len(training(sparse, start, mine="negatives").crops.negatives) >= added


def test_an_overflow_in_one_optimisers_gradients_stays_out_of_the_others(dataset):
    run = training(dataset)
    run.scaler = torch.GradScaler("cpu", init_scale=1)
    convolution = next(run.network.backbone.parameters())
    before = convolution.clone()
    run.network.heads[0].bias.register_hook(lambda gradient: gradient * torch.inf)
    run.advance()
    assert all(weights.isfinite().all() for weights in run.network.parameters())
    assert not torch.equal(convolution, before)


def test_fine_tuning_reports_old_against_new(cli, discs, trained, tmp_path):
    start = Checkpoint.load(trained[0])
    for head in start.network.heads:
        head.weight.data.zero_()
    start.save(tmp_path / "poor.pt")
    tune = "train", discs, *BRIEF, "--weights", tmp_path / "poor.pt", "--validations", 1
    report = cli(*tune, "--steps", 20, "--out", tmp_path / "better.onnx", "--json").json
    assert Model.load(tmp_path / "better.onnx").card.provenance["recipe"]["keep"] == KEPT
    low, high = report["crown_ap_gain_95"]
    assert 0 < low < report["crown_ap"] - report["crown_ap_before"] < high


def test_a_model_that_got_worse_is_written_only_when_asked_for(cli, discs, trained, tmp_path):
    out = tmp_path / "worse.onnx"
    ruin = "train", discs, *BRIEF, "--weights", trained[0], "--out", out, "--validations", 1
    ruin += "--steps", 3, "--learning-rate", 0.2
    assert "was not written" in cli(*ruin).error
    assert not out.exists()
    report = cli(*ruin, "--resume", "--allow-worse", "--json").json
    assert report["crown_ap"] < report["crown_ap_before"]
    assert out.exists()


def test_one_held_out_picture_gives_no_figure_and_no_threshold(cli, trained, tmp_path):
    few = paint_dataset(tmp_path / "few", 4, 1, 128)
    tune = "train", few, *BRIEF, "--weights", trained[0], "--steps", 2, "--allow-worse"
    ran = cli(*tune, "--validations", 1, "--out", tmp_path / "few.onnx", "--json")
    assert ran.json["ap50"] is ran.json["crown_ap"] is ran.json["history"][0]["ap50"] is None
    assert ran.json["confidence"] == trained[1]["confidence"]
    assert "label more" in cli("eval", few, "--model", ran.json["model"], "--set-threshold").error


def test_the_fastest_count_of_threads_is_kept_and_tried_again(monkeypatch):
    state = {"threads": 4, "now": 0.0}
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    monkeypatch.setattr("wiltscout_models.threads.time.perf_counter", lambda: state["now"])
    threads = Threads(Hardware.choose("cpu"))
    for free_cores in (1, 4, 2):
        for _ in range(100):
            with threads.timing():
                state["now"] += 5 if state["threads"] > free_cores else 1 / state["threads"]
        assert state["threads"] == free_cores


def test_ablate_cross_validates_and_reuses_its_runs(cli, discs, tmp_path):
    command = "ablate", discs, *BRIEF, "--steps", 2, "--folds", 2, "--out", tmp_path
    command += "--network", "yolov5", "--network", "yolov5+eca"
    baseline, other = cli(*command, "--json").json["networks"]
    assert len(other["ap50_runs"]) == 2
    assert other["ap50"] == pytest.approx(np.mean(other["ap50_runs"]), abs=1e-4)
    assert other["parameters"] > baseline["parameters"]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert "yolov5+eca" in cli(*command).out
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == written
    assert len(written) == 4


def test_two_processes_share_the_work_under_torchrun(discs, dataset, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node", 2
    torchrun += "--master-addr", "127.0.0.1", "--master-port", port
    train = "-m", "wiltscout_tools", "train", discs, *BRIEF, "--steps", 3, "--validations", 1
    command = [sys.executable, *torchrun, *train, "--out", tmp_path / "two.onnx", "--json"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=loopback)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["step"] == 3
    alone = training(dataset, steps=3, batch=6, crop_px=96)
    for _ in range(3):
        alone.advance()
    together = Checkpoint.load(tmp_path / "two.pt").network
    gap = (together.heads[0].weight - alone.average.heads[0].weight).abs().max()
    assert 1e-4 < gap < 0.02  # the same start, moved by the other's crops too


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_checkpoint_never_runs_code(cli, discs, tmp_path):
    torch.save({"card": Toucher(tmp_path / "ran")}, tmp_path / "pickled.pt")
    ran = cli("train", discs, "--weights", tmp_path / "pickled.pt", "--out", tmp_path / "a.onnx")
    assert "is not a checkpoint" in ran.error
    assert not (tmp_path / "ran").exists()


def test_refusals_name_the_cause(cli, discs, trained, tmp_path):
    new, old = ("--out", tmp_path / "new.onnx"), ("--out", trained[0])
    before = trained[0].read_bytes()
    for arguments, cause in [
        (("train", tmp_path / "absent", *new), "no data set"),
        (("train", discs / "val/images", *new), "no labelled pictures"),
        (("train", discs, *old), "is taken"),
        (("train", discs, *old, *BRIEF, "--resume"), "was trained with steps 80"),
        (("train", discs, *new, "--resume"), "no checkpoint"),
        (("train", discs, *new, "--crop", 100), "multiple of 32"),
        (("train", discs, *new, "--size", "x"), "Unknown size"),
        (("train", discs, *new, "--keep", 0.5), "--keep needs --weights"),
        (("train", discs, *new, "--keep", 1), "less than 1"),
        (("train", discs, *new, "--mine", "crowns"), "needs --weights"),
        (("train", discs, *new, "--weights", "shipped", "--network", "yolov8"), "leave out"),
        (("train", discs, *new, "--gsd", 9, "--model-gsd", 0.001), "coarser --model-gsd"),
        (("eval", discs, "--rename", "sick_tree=oak"), "no class 'oak'"),
        (("eval", discs, "--split", "test"), "no test pictures"),
        (("eval", discs, "--set-threshold"), f"copy {SHIPPED}"),
        (("ablate", discs, "--out", tmp_path, "--network", "fcn", "--network", "yolov8"), "apart"),
    ]:
        ran = cli(*arguments)
        assert ran.code == 1
        assert cause in ran.error.splitlines()[-1]
    assert trained[0].read_bytes() == before


def test_the_shipped_files_are_small():
    assert sum(SHIPPED.with_suffix(s).stat().st_size for s in (".onnx", ".torchscript")) < 10e6

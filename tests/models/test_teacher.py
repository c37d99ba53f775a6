from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.data.folders import Source
from wiltscout_models.data.labelled import Labelled
from wiltscout_models.data.pasting import Patch
from wiltscout_models.hardware import Hardware
from wiltscout_models.shipped import dino, imagery, stages
from wiltscout_models.shipped.distilling import answer_loss, feature_loss

WIDTH = 12


@pytest.fixture
def small_dino(monkeypatch):
    """Random weights under DINOv2's names, since its own are a download."""
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 37 * 37, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    square = [f"attention.attention.{name}" for name in ("query", "key", "value")]
    square += ["attention.output.dense", "mlp.fc1", "mlp.fc2"]
    flat = [f"{name}.bias" for name in (*square, "norm1", "norm2")]
    flat += ["norm1.weight", "norm2.weight", "layer_scale1.lambda1", "layer_scale2.lambda1"]
    for layer in range(dino.LAYERS):
        shapes |= {f"encoder.layer.{layer}.{name}.weight": (WIDTH, WIDTH) for name in square}
        shapes |= {f"encoder.layer.{layer}.{name}": (WIDTH,) for name in flat}
    torch.manual_seed(0)
    weights = {name: 0.1 * torch.randn(shape) for name, shape in shapes.items()}
    monkeypatch.setattr(dino, "WIDTH", WIDTH)
    monkeypatch.setattr(dino, "pretrained", lambda: weights)
    return weights


@pytest.fixture
def short_stages(small_dino, monkeypatch, tmp_path):
    for name in ("TEACHING", "DISTILLING", "WITHOUT_TEACHER", "FINISHING"):
        short = replace(getattr(stages, name), steps=2, batch=2, crop_px=64)
        monkeypatch.setattr(stages, name, short)
    rgb = np.full((96, 96, 3), (40, 120, 40), np.uint8)
    rgb[30:60, 30:60] = 200, 60, 40
    source = Source(Path("a.jpg"), (96, 96), [], None, "a")
    pictures = [Labelled(source, rgb, np.array([[0.0, 30, 30, 60, 60]]))]
    sets = imagery.Imagery({imagery.DISCOLOURED: pictures}, [Patch(rgb[28:62, 28:62])], [])
    start = Checkpoint.load("shipped")
    return stages.Stages(sets, pictures, start, tmp_path, Hardware.choose("cpu"))


def test_the_recipe_trains_both_networks_and_a_second_run_trains_neither(short_stages, small_dino):
    pupil = short_stages.distilled().network
    assert not pupil.heads[0].weight.equal(short_stages.start.network.heads[0].weight)
    taught = torch.load(short_stages.folder / "teacher.pt")["weights"]
    tuned = taught["backbone.dino.weights.encoder/layer/0/mlp/fc1/weight"]
    moved = (tuned - small_dino["encoder.layer.0.mlp.fc1.weight"]).abs().max()
    assert 0 < moved < stages.TEACHING.learning_rate / 20
    written = {path: path.stat().st_mtime_ns for path in short_stages.folder.iterdir()}
    assert short_stages.distilled().network.heads[0].weight.equal(pupil.heads[0].weight)
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_with_no_teacher_the_last_stage_goes_on_from_the_draft(short_stages):
    final = short_stages.from_labels()
    draft = Checkpoint.load(short_stages.folder / "draft.pt")
    assert final.card.provenance["started_from"] == draft.card.provenance
    assert final.card.network == stages.TEACHING.network != draft.card.network
    assert not final.network.heads[0].weight.equal(draft.network.heads[0].weight)


def test_a_pupil_comes_to_answer_as_its_teacher_does():
    torch.manual_seed(0)
    taught = torch.randn(1, 4, 4, 15)
    own = torch.zeros_like(taught, requires_grad=True)
    optimiser = torch.optim.Rprop([own])
    for _ in range(100):
        optimiser.zero_grad()
        answer_loss([own], [taught]).backward()
        optimiser.step()
    assert (own - taught).abs().max() < 0.02


def test_a_box_matters_only_where_the_teacher_sees_a_crown():
    taught = torch.zeros(1, 1, 2, 15)
    taught[0, 0, 0, 4::5] = 9
    taught[0, 0, 1, 4::5] = -9
    moved = [taught.clone(), taught.clone()]
    for cell, own in enumerate(moved):
        own[0, 0, cell, 0::5] = 2
    same, on_crown, on_ground = (float(answer_loss([own], [taught])) for own in (taught, *moved))
    assert on_crown > same + 1
    assert on_ground == pytest.approx(same, abs=0.001)


def test_the_feature_loss_is_the_share_that_the_pupils_features_cannot_give():
    torch.manual_seed(0)
    features = [torch.randn(8, 4, side, side) for side in (32, 16, 8)]
    known = 5 + torch.einsum("bchw,dc->bdhw", features[1], torch.linalg.qr(torch.randn(4, 4)).Q)
    unknown = torch.randn_like(known)
    wanted = known, torch.cat([known, unknown], 1), unknown
    losses = [float(feature_loss(features, each)) for each in wanted]
    assert losses == pytest.approx([0, 0.5, 1], abs=0.03)

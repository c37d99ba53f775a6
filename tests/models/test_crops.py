from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from wiltscout_models.data import spoiling
from wiltscout_models.data.batches import batches
from wiltscout_models.data.crops import Crops, Cutting
from wiltscout_models.data.folders import Source
from wiltscout_models.data.labelled import Labelled
from wiltscout_models.data.pasting import Patch, Patches
from wiltscout_models.hardware import Hardware
from wiltscout_models.recipe import Recipe

CPU = Hardware.choose("cpu")


def crops(mask, size=(300, 200), decoys=0.0):
    rgb = np.full((*size[::-1], 3), (40, 120, 40), np.uint8)
    rgb[20:44, 10:60] = 200, 60, 40
    source = Source(Path("a.jpg"), size, [], None, "a")
    boxes = np.array([[1, 10, 20, 60, 44]], np.float32)
    picture = Labelled(source, rgb, boxes, rgb[..., 0] > 100 if mask else None)
    return Crops([picture], Cutting(128, (0.5, 1, 2), 0.5, decoys))


def clean(crops, count):
    canvases, boxes = crops.cut(count, np.random.default_rng(0))
    return torch.from_numpy(canvases).permute(0, 3, 1, 2) / 255, torch.from_numpy(boxes)


@pytest.mark.parametrize("size", [(300, 200), (70, 50)], ids=["tile", "smaller than a crop"])
def test_boxes_follow_their_crowns_through_every_turn(size):
    rgb, boxes = clean(crops(False, size), 60)
    red = rgb[:, 0] > 0.47
    covered = torch.zeros_like(red)
    for crop, label, left, top, right, bottom in boxes.round().int().tolist():
        assert label == 1
        assert red[crop, top + 1 : bottom - 1, left + 1 : right - 1].all()
        covered[crop, top:bottom, left:right] = True
    assert (red & covered).sum() > 0.93 * red.sum()  # slivers at an edge have no box
    sides = boxes[:, 4:] - boxes[:, 2:4]
    assert 0.3 < (sides[:, 0] > sides[:, 1]).float().mean() < 0.7


def test_the_box_of_an_oval_crown_stays_tight_at_any_angle():
    rgb = cv2.ellipse(np.zeros((400, 400, 3), np.uint8), ((199.5, 199.5), (60, 30), 0), 255, -1)
    source = Source(Path("a.jpg"), (400, 400), [], None, "a")
    picture = Labelled(source, rgb, np.array([[0, 170, 185, 230, 215]]))
    slanted = Crops([picture], Cutting(400, (0.6, 0.8, 1), 0, slanted=1))
    canvases, boxes = slanted.cut(40, np.random.default_rng(0))
    assert len(boxes) == 40
    for canvas, box in zip(canvases, boxes, strict=True):
        left, top, width, height = cv2.boundingRect(np.uint8(canvas[..., 0] > 127))
        assert box[2:] == pytest.approx([left, top, left + width, top + height], abs=1.6)
    widths, heights = (boxes[:, 4:] - boxes[:, 2:4]).T
    assert (abs(np.log(widths / heights)) < 0.25).sum() > 5  # no right angle makes it square


def test_crops_are_cut_around_a_mined_negative_which_gets_no_box():
    rgb = np.zeros((900, 900, 3), np.uint8)
    rgb[700:720, 100:120] = 255
    rock = Labelled(Source(Path("a.jpg"), (900, 900), [], None, "a"), rgb, np.empty((0, 5)))
    mined = Crops([rock], Cutting(64, (1, 1, 1), 0))
    mined.negatives.append((0, np.array([100, 700, 120, 720])))
    pixels, boxes = clean(mined, 200)
    assert 35 < pixels.flatten(1).any(dim=1).sum() < 65
    assert not len(boxes)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_processes_that_feed_a_gpu_cut_what_one_process_would(monkeypatch):
    alone = list(islice(batches(crops(False), Recipe(batch=3), CPU, 0), 2, 6))
    monkeypatch.setattr("wiltscout_models.data.batches._cutters", lambda hardware: 2)
    together = islice(batches(crops(False), Recipe(batch=3), CPU, 2), 4)
    for (rgb, boxes), (same_rgb, same_boxes) in zip(alone, together, strict=True):
        assert rgb.equal(same_rgb)
        assert boxes.equal(same_boxes)
    assert not alone[0][0].equal(alone[1][0])


def test_masks_follow_their_pixels():
    rgb, masks = next(batches(crops(True), Recipe(batch=30), CPU, 0))
    red, marked = rgb[:, 0] > rgb[:, 1] + 0.02, masks[:, 0] > 0.3
    assert (red & marked).sum() > 0.9 * (red | marked).sum()


def test_decoys_are_painted_but_never_on_a_crown():
    rgb, boxes = clean(crops(False, decoys=1), 40)
    painted = rgb[:, 2] > 0.2
    assert painted.any(dim=(1, 2)).float().mean() > 0.3
    for crop, _, left, top, right, bottom in boxes.round().int().tolist():
        assert not painted[crop, top + 1 : bottom - 1, left + 1 : right - 1].any()


@pytest.mark.parametrize("colour", [(170, 70, 50), (200, 140, 60), (130, 100, 80), (180, 150, 150)])
def test_no_change_of_colour_turns_a_sick_crown_green(colour):
    crowns = torch.tensor(colour).view(1, 3, 1, 1).expand(3000, 3, 1, 1) / 255
    red, green, _ = spoiling.recoloured(crowns, np.random.default_rng(0)).flatten(1).T
    assert (green < red + 0.01).all()
    assert red.std() > 0.05


@pytest.mark.parametrize("spoil", [spoiling.blurred, spoiling.compressed])
def test_blur_and_compression_lose_detail_and_keep_colour(spoil):
    torch.manual_seed(0)
    rgb = torch.tensor([0.6, 0.4, 0.2]).view(1, 3, 1, 1) + 0.05 * torch.randn(6, 3, 32, 32)
    worse = spoil(rgb.contiguous(memory_format=torch.channels_last), np.random.default_rng(0))
    assert worse.mean((0, 2, 3)).tolist() == pytest.approx([0.6, 0.4, 0.2], abs=0.01)
    assert worse.std((2, 3)).mean() < 0.04


def test_through_any_haze_a_brown_crown_stays_redder_than_its_green_neighbour():
    pair = torch.tensor([[130, 100, 80], [90, 110, 80]]).T.view(1, 3, 1, 2) / 255
    red, green, _ = spoiling.hazy(pair.expand(3000, 3, 1, 2), np.random.default_rng(0)).unbind(1)
    brown, healthy = (red - green).flatten(1).T
    assert (brown > healthy + 0.05).all()
    assert healthy.std() > 0.02


def test_a_pasted_crown_gets_a_box_and_a_healthy_patch_gets_none():
    sick = Patch(np.full((60, 60, 3), (200, 60, 40), np.uint8), label=1)
    healthy = Patch(np.full((60, 60, 3), (40, 60, 200), np.uint8))
    rng = np.random.default_rng(0)
    labelled = np.array([[0.0, 50, 50, 90, 90]])
    pasted = 0
    for _ in range(60):
        ground = np.full((160, 160, 3), (0, 200, 0), np.uint8)
        boxes = Patches([[sick]], [[healthy]]).paste(ground, labelled, rng)
        canvas = torch.from_numpy(ground).float()
        is_untouched = canvas[50:90, 50:90, 1] == 200  # neighbours may overlap its rim
        assert is_untouched[15:25, 15:25].all()
        assert is_untouched.float().mean() > 0.75
        is_boxed = torch.zeros(160, 160, dtype=torch.bool)
        for label, left, top, right, bottom in boxes[1:].round().astype(int):
            assert label == 1
            assert canvas[(top + bottom) // 2, (left + right) // 2, 0] > 15
            is_boxed[top:bottom, left:right] = True
            pasted += 1
        is_red = canvas[..., 0] > canvas[..., 2] + 30
        assert (is_red & is_boxed).sum() >= 0.9 * is_red.sum()  # the rest is its margin
    assert pasted > 30

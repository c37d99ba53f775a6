from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from torch.nn import functional

import wiltscout_models
from wiltscout import picture
from wiltscout.errors import InputError
from wiltscout.inference.backend import Workload
from wiltscout.inference.card import CANDIDATES, ModelCard
from wiltscout.inference.gpu.sampling import tables_for
from wiltscout.inference.gpu.tensorrt_engine import build_engine
from wiltscout.inference.gpu.torchscript_engine import load_network
from wiltscout.inference.model import Model
from wiltscout.inference.onnxruntime_network import OnnxRuntimeNetwork
from wiltscout.inference.tiling import tiling_for
from wiltscout.inference.torchscript import Script
from wiltscout_models.export import deployed, export
from wiltscout_models.networks.blocks import WeightedFusion
from wiltscout_models.networks.catalogue import build, gflops, parameters
from wiltscout_models.networks.deformable import GROUPS, TAPS, DeformableConv
from wiltscout_models.networks.design import ABLATION, NAMES, Design
from wiltscout_models.networks.levels import Levels

RGB = np.random.default_rng(0).integers(0, 256, (160, 96, 3), np.uint8)
PIXELS = torch.from_numpy(RGB).permute(2, 0, 1)[None] / 255


# As published for COCO's 80 classes. The anchor-free heads also count 16 constants as parameters.
@pytest.mark.parametrize(
    ("name", "size", "count", "cost"),
    [
        ("yolov5", "n", 1_872_157, 4.5),
        ("yolov5", "s", 7_235_389, 16.4),
        ("yolov8", "n", 3_157_200 - 16, 8.7),
        ("yolov11", "n", 2_624_080 - 16, 6.5),
    ],
)
def test_baselines_have_their_published_size(name, size, count, cost):
    network = build(name, size, 80)
    assert parameters(network) == count
    assert gflops(network) == pytest.approx(cost, abs=0.1)


def test_the_ablation_is_every_mix_of_three_switches():
    designs = {Design.parse(name) for name in ABLATION}
    assert len(designs) == 8
    assert all(design.switches <= {"se", "bifpn", "eiou"} for design in designs)
    assert Design.parse("SEBiE-YOLOv5") == Design.parse("yolov5+eiou+se+bifpn")
    assert Design.parse("sebie-yolov5+levels") == Design.parse("yolov5+levels+eiou+se+bifpn")


@pytest.mark.parametrize("name", ["yolov9", "yolov5+se+cbam", "yolov5+dcn", "unet+se", "yolov8+"])
def test_a_name_that_means_nothing_is_refused(name):
    with pytest.raises(InputError, match="network"):
        Design.parse(name)


def test_fusion_weights_are_shares_and_never_negative():
    fusion = WeightedFusion(3)
    fusion.weights.data = torch.tensor([3.0, 1.0, -5.0])
    assert fusion(*torch.tensor([4.0, 8.0, 100.0])).item() == pytest.approx(5, abs=1e-3)


def test_levels_give_a_hazy_tinted_picture_nearly_as_they_give_the_clear_one():
    hazy = 0.6 * PIXELS + torch.tensor([0.25, 0.3, 0.35]).view(3, 1, 1)
    assert (hazy - PIXELS).abs().mean() > 0.1
    assert (Levels()(hazy) - Levels()(PIXELS)).abs().mean() < 0.03


@pytest.mark.parametrize("blank", [0.0, 1.0])
def test_a_blank_margin_moves_no_levels_and_a_blank_picture_stays_even(blank):
    framed = functional.pad(PIXELS, (0, 320, 0, 64), value=blank)
    assert torch.allclose(Levels()(framed)[..., :160, :96], Levels()(PIXELS), atol=0.005)
    assert Levels()(torch.full_like(PIXELS, blank)).std((2, 3)).max() < 1e-6


def test_deformable_taps_move_by_whole_cells():
    value, layer = torch.rand(2, 8, 6, 9), DeformableConv(8)
    steering = torch.zeros(2, GROUPS, TAPS, 3, 6, 9)
    mean = functional.avg_pool2d(value, 3, 1, 1)
    assert torch.allclose(layer.sample(value, steering.flatten(1, 3)), mean, atol=1e-5)

    steering[:, 1, :, 0], steering[:, 1, :, 1] = 2, 1  # the second group looks right and down
    moved = layer.sample(value, steering.flatten(1, 3))
    assert torch.allclose(moved[:, 2:4, :-1, :-2], mean[:, 2:4, 1:, 2:], atol=1e-5)
    assert torch.allclose(moved[:, 4:], mean[:, 4:], atol=1e-5)


@pytest.fixture(scope="module", params=[*NAMES, "sebie-yolov5+levels"])
def exported(request, tmp_path_factory):
    """With weights that make every layer count, and do not magnify FP16's rounding."""
    torch.manual_seed(0)
    segments = Design.parse(request.param).segments
    labels = ["pine"] if segments else ["sick_tree", "sick_other"]
    network = build(request.param, "n", len(labels))
    with torch.no_grad():
        for weights in network.parameters():
            if not weights.any():
                weights.normal_(0, 0.05)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.fill_(0.5)
                layer.bias.fill_(0.5)
        network(PIXELS)
    task = "segment" if segments else "detect"
    card = ModelCard(task=task, network=request.param, size="n", labels=labels, gsd_m=0.1)
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    export(network, card, path)
    return deployed(network), Model.load(path)


def test_exports_match_pytorch_at_a_size_that_they_were_not_traced_at(exported):
    network, model = exported
    script = Script.read(model.path.with_suffix(".torchscript")).module.float()
    with torch.no_grad(), torch.jit.optimized_execution(False):
        wanted, scripted = network(PIXELS)[0].numpy(), script(PIXELS)[0].numpy()
    for got in (OnnxRuntimeNetwork(model, 1, 1)(RGB), scripted):
        assert got.shape == wanted.shape
        if model.card.task == "segment":
            assert wanted.std() > 0.01
            assert np.abs(got - wanted).max() < 0.1 * wanted.std()
            continue
        # Near ties may swap places, so each box is paired with its nearest.
        best = wanted[:100]
        paired = got[np.abs(best[:, None, :4] - got[:, :4]).max(axis=2).argmin(axis=1)]
        assert np.abs(paired[:, :4] - best[:, :4]).max() < 0.5
        assert paired[:, 4] == pytest.approx(best[:, 4], rel=0.02)
        assert (paired[:, 5] == best[:, 5]).mean() > 0.95


def test_exports_name_no_folder_of_the_machine_that_made_them(exported):
    folder = str(Path(wiltscout_models.__file__).parent).encode()
    path = exported[1].path
    with ZipFile(path.with_suffix(".torchscript")) as archive:
        parts = [path.read_bytes(), *map(archive.read, archive.namelist())]
    assert not any(folder in part for part in parts)


@pytest.mark.parametrize("exported", ["cabie-yolov5", "yolo-cngd"], indirect=True)
def test_torchscript_leaves_no_tensor_behind_on_the_cpu(exported):
    tables = tables_for((RGB.shape,), picture.RGB, tiling_for((96, 160), 1.0, 1280), (0, 0))
    inputs = (torch.from_numpy(array).to("meta") for array in (RGB.ravel(), *tables))
    assert load_network(exported[1], "meta")(*inputs).shape == (1, CANDIDATES, 6)


def test_tensorrt_builds_it_with_no_plugin(exported):
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    network, model = exported
    workload = Workload(1280, tiling_for((1280, 720), 1.0, 1280))
    assert len(build_engine(trt, model, workload)) > parameters(network)

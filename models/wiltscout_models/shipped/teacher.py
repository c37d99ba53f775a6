"""The teacher: a slow, strong detector that has DINOv2 in place of YOLOv5's backbone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.data.labelled import Labelled
from wiltscout_models.networks.blocks import STEM_CHANNELS, STRIDES, Conv
from wiltscout_models.networks.design import Design
from wiltscout_models.networks.yolov5 import YOLOv5
from wiltscout_models.shipped import dino
from wiltscout_models.training import Training

SIZE = "n"  # of its neck and heads
DINO_PACE = 0.02  # of the learning rate, so that it keeps what it knew


class Pyramid(nn.Module):
    """DINOv2's one grid of patches, resized to each of `STRIDES`."""

    def __init__(self, transformer: dino.Dino) -> None:
        super().__init__()
        self.dino = transformer
        widths = [STEM_CHANNELS[SIZE] * stride // 2 for stride in STRIDES]
        self.gather = Conv(dino.WIDTH * len(dino.TAPPED_LAYERS), widths[-1])
        self.levels = nn.ModuleList(Conv(widths[-1], width, 3) for width in widths)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.spread(self.dino(pixels), pixels)

    def spread(self, maps: list[Tensor], pixels: Tensor) -> list[Tensor]:
        gathered = self.gather(torch.cat(maps, 1))
        sizes = ([side // stride for side in pixels.shape[2:]] for stride in STRIDES)
        return [
            level(functional.interpolate(gathered, size, mode="bilinear"))
            for level, size in zip(self.levels, sizes, strict=True)
        ]


class Teacher(YOLOv5):
    """It has its pupil's anchors, so that each of its outputs means what the pupil's does."""

    backbone: Pyramid

    def __init__(self, pupil: Checkpoint, network: str) -> None:
        assert isinstance(pupil.network, YOLOv5)
        super().__init__(Design.parse(network), SIZE, len(pupil.card.labels))
        self.backbone = Pyramid(dino.Dino(dino.pretrained()))
        self.anchors.copy_(pupil.network.anchors)


class TeacherTraining(Training):
    def _starting_network(self, pictures: list[Labelled], start: Checkpoint | None) -> nn.Module:
        assert start
        return Teacher(start, self.recipe.network)

    def _paced(self, weights: list[nn.Parameter]) -> list[dict[str, Any]]:
        assert isinstance(self.network, Teacher)
        pretrained = list(self.network.backbone.dino.parameters())
        taken = set(map(id, pretrained))
        new = [weight for weight in weights if id(weight) not in taken]
        return [{"params": new}, {"params": pretrained, "pace": DINO_PACE}]

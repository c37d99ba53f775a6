"""Training a small detector on the labels and, at every cell of every crop, on its teacher."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wiltscout_models.networks.yolov5 import YOLOv5, by_anchor
from wiltscout_models.shipped.teacher import Teacher
from wiltscout_models.training import Training

BOX_GAIN = 5.0
FEATURE_GAIN = 4.0
RIDGE = 1e-3


class PupilAndTeacher(nn.Module):
    """The pupil and its teacher on the same crops."""

    def __init__(self, pupil: YOLOv5, teacher: Teacher, precision: torch.dtype) -> None:
        super().__init__()
        self.pupil = pupil
        self.teacher = teacher.requires_grad_(False)
        self.precision = precision
        teacher.backbone.dino.to(precision)

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor], list[Tensor], Tensor]:
        """The pupil's outputs and features, and then the teacher's."""
        pupil, teacher = self.pupil, self.teacher
        with torch.autocast(pixels.device.type, enabled=False):  # it would leave half in FP32
            maps = teacher.backbone.dino(pixels.to(self.precision))
        taught = teacher.logits(teacher.neck(teacher.backbone.spread(maps, pixels)))
        features = pupil.backbone(pixels)
        return pupil.logits(pupil.neck(features)), features, taught, maps[-1]


class Distilling(Training):
    def learn_from(self, teacher: Teacher) -> None:
        assert isinstance(self.network, YOLOv5)
        self.forward = PupilAndTeacher(self.network, teacher, self.hardware.precision)
        self._capture()

    def _loss_on(self, pixels: Tensor, targets: Tensor) -> Tensor:
        with self.hardware.autocast():
            levels, features, taught, wanted = self.forward(pixels)
        return (
            self.loss(levels, targets)
            + answer_loss(levels, [level.detach() for level in taught])
            + FEATURE_GAIN * feature_loss(features, wanted.detach())
        )


def answer_loss(levels: list[Tensor], taught: list[Tensor]) -> Tensor:
    """How far objectness is from the teacher's, and boxes too, as far as it believes in them."""
    own, wanted = (
        torch.cat([by_anchor(level).flatten(0, 3) for level in each]).float()
        for each in (levels, taught)
    )
    belief = wanted[:, 4].sigmoid()
    objectness = functional.binary_cross_entropy_with_logits(own[:, 4], belief, reduction="sum")
    misplaced = (own[:, :4].sigmoid() - wanted[:, :4].sigmoid()).abs().sum(1)
    return (objectness + BOX_GAIN * belief @ misplaced) / belief.sum().clamp(min=len(levels[0]))


def feature_loss(features: list[Tensor], wanted: Tensor) -> Tensor:
    """The share of the variance of DINOv2's features that no linear map of the pupil's explains.

    Labels say only "not a crown" of a roof, a rock or a road. This makes the pupil tell them apart.
    """
    size = features[1].shape[2:]

    def rows(*maps: Tensor) -> Tensor:
        alike = torch.cat([functional.interpolate(m, size, mode="bilinear") for m in maps], 1)
        flat = alike.movedim(1, 3).flatten(0, 2).float()
        return flat - flat.mean(0)

    own = rows(*features)
    wanted = rows(wanted)
    with torch.no_grad():  # at the best map, the loss has no slope along the map
        gram = own.T @ own
        gram.diagonal().add_(RIDGE * gram.diagonal().mean())
        best = torch.linalg.solve_ex(gram, own.T @ wanted).result
    return (own @ best - wanted).square().mean() / wanted.square().mean()

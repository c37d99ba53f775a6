"""YOLOv5, with the pine wilt paper's attention in the backbone and its BiFPN neck as switches."""

import math

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from wiltscout_models.networks.attention import ATTENTIONS
from wiltscout_models.networks.blocks import (
    C3,
    SPPF,
    STEM_CHANNELS,
    STRIDES,
    Backbone,
    Conv,
    PathAggregation,
    WeightedFusion,
    doubled,
)
from wiltscout_models.networks.design import Design
from wiltscout_models.networks.detector import BoxNetwork
from wiltscout_models.networks.levels import Levels

ANCHORS_PER_LEVEL = 3
BOX_VALUES = 5  # x, y, width, height and objectness; the classes follow


class BiFPN(nn.Module):
    """Top-down, then bottom-up, with a skip from the backbone to the middle output."""

    def __init__(self, c3: int, c4: int, c5: int) -> None:
        super().__init__()
        self.narrow5, self.narrow4 = Conv(c5, c4), Conv(c4, c3)
        self.reduce3, self.reduce4 = Conv(c3, c4, 3, 2), Conv(c4, c5, 3, 2)
        self.fusions = nn.ModuleList(WeightedFusion(inputs) for inputs in (2, 2, 3, 2))
        self.blocks = nn.ModuleList(C3(c, c, shortcut=False) for c in (c4, c3, c4, c5))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        p3, p4, p5 = features

        def node(index: int, *inputs: Tensor) -> Tensor:
            return self.blocks[index](self.fusions[index](*inputs))

        middle = node(0, p4, doubled(self.narrow5(p5)))
        out3 = node(1, p3, doubled(self.narrow4(middle)))
        out4 = node(2, p4, middle, self.reduce3(out3))
        return [out3, out4, node(3, p5, self.reduce4(out4))]


def _path_aggregation(c3: int, c4: int, c5: int) -> PathAggregation:
    widths = (c5, c4), (c4, c3), (c4, c4), (c5, c5)
    return PathAggregation(
        [Conv(c5, c4), Conv(c4, c3)],
        [Conv(c3, c3, 3, 2), Conv(c4, c4, 3, 2)],
        [C3(inputs, outputs, shortcut=False) for inputs, outputs in widths],
    )


class YOLOv5(BoxNetwork):
    anchors: Tensor  # [level, anchor, (width, height)] in pixels

    def __init__(self, design: Design, size: str, classes: int) -> None:
        c = STEM_CHANNELS[size]
        widths = (4 * c, 8 * c, 16 * c)
        attention = ATTENTIONS.get(design.attention or "", nn.Identity)

        def stage(inputs: int, depth: int) -> list[nn.Module]:
            outputs = 2 * inputs
            return [Conv(inputs, outputs, 3, 2), C3(outputs, outputs, depth, attention=attention)]

        # With one class, objectness says it all.
        values = BOX_VALUES + (classes if classes > 1 else 0)
        super().__init__(
            Backbone(
                [Conv(3, c, 6, 2), *stage(c, 1), *stage(2 * c, 2)],
                stage(4 * c, 3),
                [*stage(8 * c, 1), SPPF(16 * c)],
            ),
            BiFPN(*widths) if "bifpn" in design.switches else _path_aggregation(*widths),
            [_head(width, values) for width in widths],
        )
        if "levels" in design.switches:
            self.levels = Levels()
        sides = 12 * 1.35 ** torch.arange(9.0)
        self.register_buffer("anchors", sides.view(3, 3, 1).repeat(1, 1, 2))

    def fit_anchors(self, sides: np.ndarray, rng: np.random.Generator) -> None:
        """Cluster [box, (width, height)] by ratio, since that is how boxes are matched."""
        count = self.anchors.numel() // 2
        centres = kmeans2(np.log(sides), count, iter=30, minit="++", seed=rng)[0]
        ordered = np.exp(centres[np.argsort(centres.sum(axis=1))])
        self.anchors.copy_(torch.from_numpy(ordered).view_as(self.anchors))

    def decode_level(self, level: int, logits: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        values = by_anchor(logits)
        corners = corners_from_logits(
            values[..., :4], cells[:, :, None], STRIDES[level], self.anchors[level].float()
        )
        score = values[..., 4:BOX_VALUES].sigmoid()
        if values.shape[4] > BOX_VALUES:
            score = score * values[..., BOX_VALUES:].sigmoid()
        return corners, score


def _head(width: int, values: int) -> nn.Conv2d:
    head = nn.Conv2d(width, ANCHORS_PER_LEVEL * values, 1)
    bias = torch.zeros(ANCHORS_PER_LEVEL, values)
    bias[:, 4] = math.log(0.005)  # nearly every cell is background
    head.bias = nn.Parameter(bias.flatten())
    return head


def by_anchor(logits: Tensor) -> Tensor:
    """[batch, row, column, anchor, (x, y, w, h, object, classes)]."""
    values = int(logits.shape[3]) // ANCHORS_PER_LEVEL
    return logits.reshape(*logits.shape[:3], ANCHORS_PER_LEVEL, values)


def corners_from_logits(logits: Tensor, cells: Tensor, stride: int, anchors: Tensor) -> Tensor:
    """A centre may lie half a cell outside its own, and a side may be up to four anchors long."""
    unit = logits.sigmoid() * 2
    centre = (unit[..., :2] - 0.5 + cells) * stride
    half = unit[..., 2:] * unit[..., 2:] * (anchors / 2)
    return torch.cat([centre - half, centre + half], -1)

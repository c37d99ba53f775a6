"""What every detecting network has."""

import torch
from torch import Tensor, nn

from wiltscout_models.networks.blocks import Cells


class BoxNetwork(nn.Module):
    """Takes RGB from 0 to 1, [batch, 3, height, width], with sides that are multiples of 32."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, heads: list[nn.Module]) -> None:
        super().__init__()
        self.backbone, self.neck, self.heads = backbone, neck, nn.ModuleList(heads)
        self.cells = Cells()
        self.levels: nn.Module = nn.Identity()

    def features(self, pixels: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(self.levels(pixels)))

    def logits(self, features: list[Tensor]) -> list[Tensor]:
        """For each level: [batch, row, column, value]."""
        return [head(x).permute(0, 2, 3, 1) for head, x in zip(self.heads, features, strict=True)]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.logits(self.features(pixels))

    def decode(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Corners in pixels, [batch, box, 4], and each class's confidence, [batch, box, class]."""
        decoded = [
            self.decode_level(level, logits.float(), self.cells(*logits.shape[1:3]))
            for level, logits in enumerate(levels)
        ]
        boxes, scores = (
            [x.flatten(1, x.ndim - 2) for x in xs] for xs in zip(*decoded, strict=True)
        )
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    def decode_level(self, level: int, logits: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def candidates(self, pixels: Tensor) -> Tensor:
        """[batch, box, (x1, y1, x2, y2, confidence, label)] for every cell, in no order."""
        corners, scores = self.decode(self(pixels))
        confidence, label = scores.max(2, keepdim=True)
        return torch.cat([corners, confidence, label.float()], 2)

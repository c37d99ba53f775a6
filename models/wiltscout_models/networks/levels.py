"""One mean colour and one contrast for every picture, whatever its haze, light and camera."""

import torch
from torch import Tensor, nn

MEAN_RGB = (0.37, 0.45, 0.35)  # of a forest, so that weights from without this still serve
SPREAD = 0.19  # of brightness
LEAST_VARIANCE = 0.005  # or a lawn's noise would be raised to a forest's contrast
BLANK = 0.02  # pixels this near to black or white are margin, overhang or sky, and do not count
SAMPLED_PX = 4


class Levels(nn.Module):
    """Takes and gives RGB from 0 to 1, [batch, 3, height, width]."""

    wanted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("wanted", torch.tensor(MEAN_RGB).view(1, 3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        some = pixels[:, :, ::SAMPLED_PX, ::SAMPLED_PX].float()
        brightness = some.mean(1, keepdim=True)
        counts = ((0.5 - (brightness - 0.5).abs()) / BLANK).clamp(1e-4, 1)

        def mean(values: Tensor) -> Tensor:
            return (values * counts).mean((2, 3), keepdim=True) / counts.mean((2, 3), keepdim=True)

        colour = mean(some)
        apart = brightness - colour.mean(1, keepdim=True)
        gain = SPREAD / (mean(apart * apart) + LEAST_VARIANCE).sqrt()
        shift = self.wanted - gain * colour
        return (pixels * gain.type_as(pixels) + shift.type_as(pixels)).clamp(0, 1)

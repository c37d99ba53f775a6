"""Everything that decides what a training run learns."""

from dataclasses import dataclass
from typing import Literal

from wiltscout.errors import InputError
from wiltscout.inference.card import STRIDE_PX
from wiltscout_models.networks.design import Design


@dataclass(frozen=True)
class Recipe:
    network: str = "sebie-yolov5"
    size: str = "n"
    steps: int = 6000
    batch: int = 12  # for each process
    crop_px: int = 384
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    scales: tuple[float, float, float] = (0.5, 1.0, 2.0)  # least, likeliest and greatest
    mosaic: float = 0.5
    decoys: float = 0.0
    pasted: float = 0.0
    slanted: float = 0.0
    fit_anchors: bool = True
    # What the starting weights' unlabelled finds become: hard negatives, or model-labelled crowns.
    mine: Literal["negatives", "crowns"] | None = None
    keep: float = 0.0  # the share of the starting weights in the result
    frozen: int = 0  # how many of a detector's first layers stay as the starting weights have them
    seed: int = 0

    def __post_init__(self) -> None:
        if Design.parse(self.network).segments and (self.mine or self.decoys):
            raise InputError(f"--mine and --decoys are for detectors, and not for {self.network}.")
        if self.crop_px % STRIDE_PX or self.crop_px < 2 * STRIDE_PX:
            raise InputError(f"--crop {self.crop_px} must be a multiple of 32, from 64 up.")
        if not 0.05 <= self.scales[0] <= self.scales[1] <= self.scales[2] <= 20:
            raise InputError("--scales takes the least, likeliest and greatest, such as 0.5 1 2.")
        if not 0 <= self.keep < 1:
            raise InputError(f"--keep {self.keep} must be at least 0, and less than 1.")
        if not 0 < self.learning_rate < 1:
            raise InputError(f"--learning-rate {self.learning_rate} must be between 0 and 1.")


FINE_TUNING = Recipe(steps=2000, batch=8, crop_px=256, learning_rate=1e-3)
FINE_TUNING_EPOCHS = 30
LEAST_FINE_TUNING_STEPS = 150
KEPT = 0.4


def fine_tuning_steps(epoch_steps: float) -> int:
    """A few pictures are learnt in minutes, and more steps on them only wear the rest away."""
    steps = round(FINE_TUNING_EPOCHS * epoch_steps)
    return min(max(steps, LEAST_FINE_TUNING_STEPS), FINE_TUNING.steps)

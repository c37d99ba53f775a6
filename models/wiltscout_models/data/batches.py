"""The crops of each step, on the device that trains."""

import itertools
import sys
from collections.abc import Iterator

import cv2
import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from wiltscout.inference.cpu import usable_cores
from wiltscout_models.data.crops import Crops
from wiltscout_models.data.spoiling import spoiled
from wiltscout_models.hardware import Hardware
from wiltscout_models.networks.design import Design
from wiltscout_models.networks.levels import Levels
from wiltscout_models.recipe import Recipe

MOST_CUTTERS = 12


def batches(
    crops: Crops, recipe: Recipe, hardware: Hardware, first_step: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """RGB from 0 to 1, [crop, 3, row, column], and what is in it.

    That is masks, [crop, 1, row, column], or boxes, [box, (crop, class, x1, y1, x2, y2)].
    """
    cutters = _cutters(hardware)
    steps = _Steps(crops, recipe, hardware.rank)
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=itertools.count(first_step),
        num_workers=cutters,
        pin_memory=hardware.device.type == "cuda",
        worker_init_fn=lambda _: cv2.setNumThreads(0),
        multiprocessing_context="fork" if cutters else None,
    )
    is_levelled = "levels" in Design.parse(recipe.network).switches
    levels = Levels().to(hardware.device) if is_levelled else nn.Identity()
    for canvases, boxes, rng in loader:
        planes = canvases.to(hardware.device, non_blocking=True).permute(0, 3, 1, 2) / 255
        yield spoiled(levels(planes[:, :3]), rng), planes[:, 3:] if planes.shape[1] > 3 else boxes


def _cutters(hardware: Hardware) -> int:
    """How many processes cut crops for a GPU. Only forked ones share the pictures' memory."""
    if hardware.device.type != "cuda" or sys.platform != "linux":
        return 0
    return min(max(usable_cores() // hardware.processes - 1, 0), MOST_CUTTERS)


class _Steps(Dataset):
    def __init__(self, crops: Crops, recipe: Recipe, rank: int) -> None:
        self.crops = crops
        self.recipe = recipe
        self.rank = rank

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        # A generator for each step makes a resumed run draw what an unbroken one would have.
        rng = np.random.default_rng([self.recipe.seed, self.rank, step])
        return *self.crops.cut(self.recipe.batch, rng), rng

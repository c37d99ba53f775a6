"""Crowns cut from one picture and pasted into another, so that no forest goes without sick trees.

Healthy patches are pasted in the same way, or the seam would become the symptom.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wiltscout.inference.boxes import overlap
from wiltscout_models.data.labelled import Labelled

MARGIN = 1.15  # of a crown's box, so that its rim is not lost to the feathering
SMALLEST_PX = 14
SIDES_PX = (13, 30, 110)  # the least, likeliest and greatest that a pasted crown has
MOST_PASTED = 40  # a few is usual, but beetles take whole groups
GROUPED_SHARE = 0.5  # of patches, which touch the one before
MOST_OVERLAP = 0.12
SMOOTH = 0.12  # ground whose brightness varies by less than this share is not canopy
LEAST_IN_THE_OPEN_PX = 40
SICK_SHARE = 0.55
KEYED_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Patch:
    """A crown, or a piece of ground, with a little of what surrounds it."""

    rgb: np.ndarray  # [row, column, 3]
    filled: float = 1 / MARGIN  # the share of each side that the crown takes
    label: int = 0  # its class, if it is a sick crown
    is_live_crown: bool = False


@dataclass(frozen=True)
class Patches:
    """What can be pasted. Each list of `sick` and of `healthy` is drawn from equally often."""

    sick: list[list[Patch]]
    healthy: list[list[Patch]]

    def paste(self, canvas: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Paste some into `canvas`, at most touching its `boxes`, and return all its boxes."""
        taken = boxes[:, 1:]
        level = float(canvas[::8, ::8].mean())
        for _ in range(round(MOST_PASTED ** rng.random())):
            is_sick = rng.random() < SICK_SHARE
            kinds = self.sick if is_sick else self.healthy
            kind = kinds[rng.integers(len(kinds))]
            patch = kind[rng.integers(len(kind))]
            size = _size(patch, len(canvas), rng)
            left, top = start = _place(size, len(canvas), taken, rng)
            inset = size * (1 - patch.filled) / 2
            corners = np.r_[start + inset, start + size - inset]
            if _covered(corners, taken) > MOST_OVERLAP:
                continue
            ground = canvas[top : top + size[1], left : left + size[0]]
            old = ground.astype(np.float32)
            # In the open, a small grey blob is a stone. Only branches make it a tree.
            is_small = size.max() < LEAST_IN_THE_OPEN_PX
            if is_small and (is_sick or patch.is_live_crown) and _is_smooth(old):
                continue
            rgb = _turned(patch.rgb, size, rng)
            blend(ground, _relit(rgb, old, level, rng), _cover(rgb, rng))
            taken = np.vstack([taken, corners])
            if is_sick:
                boxes = np.vstack([boxes, np.r_[patch.label, corners]])
        return boxes


def crowns_of(pictures: list[Labelled]) -> list[Patch]:
    """The labelled crowns that are whole, roundish and large enough to show their branches."""
    patches = []
    for picture in pictures:
        for label, *corners in picture.crowns:
            low, high = np.reshape(corners, (2, 2))
            sides = high - low
            start = (low - sides * (MARGIN - 1) / 2).astype(int)
            end = (high + sides * (MARGIN - 1) / 2).astype(int)
            is_whole = (start > 0).all() and (end < picture.rgb.shape[1::-1]).all()
            if is_whole and sides.min() >= max(SMALLEST_PX, sides.max() / 1.6):
                rgb = picture.rgb[start[1] : end[1], start[0] : end[0]]
                patches.append(Patch(rgb, label=int(label)))
    return patches


def ground_of(pictures: list[Labelled], count: int, rng: np.random.Generator) -> list[Patch]:
    """Up to `count` squares from anywhere that has no box."""
    patches = []
    for index in rng.integers(len(pictures), size=count):
        picture = pictures[index]
        extent = np.array(picture.rgb.shape[1::-1])
        side = min(int(rng.integers(24, 80)), *extent)
        left, top = rng.integers(extent - side + 1)
        corners = np.array([[left, top, left + side, top + side]])
        if not overlap(corners, picture.boxes[:, 1:]).any():
            patches.append(Patch(picture.rgb[top : top + side, left : left + side]))
    return patches


def _place(
    size: np.ndarray, room_px: int, taken: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A patch's top-left corner."""
    if not len(taken) or rng.random() > GROUPED_SHARE:
        return rng.integers(room_px - size + 1)
    low, high = taken[-1].reshape(2, 2)
    way = rng.normal(size=2)
    centre = (low + high) / 2 + way / abs(way).max() * (high - low + 0.85 * size) / 2
    return (centre - size / 2).clip(0, room_px - size).astype(int)


def _covered(corners: np.ndarray, others: np.ndarray) -> float:
    """The greatest share, of this box or of another, that the two have in common."""
    common = np.minimum(corners[2:], others[:, 2:]) - np.maximum(corners[:2], others[:, :2])
    areas = np.minimum((corners[2:] - corners[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(1))
    return float((common.clip(0).prod(axis=1) / np.maximum(areas, 1)).max(initial=0))


def _is_smooth(rgb: np.ndarray) -> bool:
    return bool(rgb[..., 1].std() < SMOOTH * rgb[..., 1].mean())


def _size(patch: Patch, room_px: int, rng: np.random.Generator) -> np.ndarray:
    """Width and height. A patch is never magnified so far that blur gives it away."""
    crown_px = np.exp(rng.triangular(*np.log(SIDES_PX)))
    side = min(crown_px / patch.filled, 1.5 * max(patch.rgb.shape[:2]), room_px / 2)
    return np.ceil(side * np.exp(rng.uniform(-0.15, 0.15, 2))).astype(int)


def _turned(rgb: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turned = np.rot90(rgb[:: rng.choice([-1, 1])], int(rng.integers(4)))
    method = cv2.INTER_AREA if size[0] < turned.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(turned, size.tolist(), interpolation=method).astype(np.float32)


def _cover(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From 0 to 1: a ragged, feathered oval, often without the greenest parts of its rim."""
    height, width = rgb.shape[:2]
    radius = np.hypot(np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width))
    ragged = cv2.resize(rng.uniform(1, 1.25, (6, 6)), (width, height))
    cover = ((1.05 - radius * ragged) / rng.uniform(0.08, 0.3)).clip(0, 1)
    if rng.random() < KEYED_SHARE:
        redness = cv2.blur(rgb @ np.array([0.8, -1, 0.2], np.float32), (2, 2))
        key = (redness - redness.mean()) / (redness.std() + 1e-3) + 2.2 * (1 - radius)
        cover *= key.clip(0, 1)
    return cover.astype(np.float32)


def _relit(
    rgb: np.ndarray, ground: np.ndarray, level: float, rng: np.random.Generator
) -> np.ndarray:
    """With most of the brightness and contrast of the place where it lands."""
    own = rgb.mean()
    exposure = ((max(float(ground.mean()), level) + 10) / (own + 10)) ** rng.uniform(0.3, 1)
    contrast = ((ground.std() + 8) / (rgb.std() + 8)) ** rng.uniform(0.2, 0.8)
    return (rgb - own) * contrast + own * exposure * np.exp(rng.normal(0, 0.12))


def blend(ground: np.ndarray, rgb: np.ndarray, cover: np.ndarray) -> None:
    """Lay `rgb` over the bytes of `ground`, as thickly as `cover` says."""
    ground[:] = (ground + (rgb.clip(0, 255) - ground) * cover[..., None]).round()

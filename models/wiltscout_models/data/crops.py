"""Training crops. Crowns cover about 1% of a forest, so most crops are cut around one."""

import colorsys
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np

from wiltscout.inference.boxes import overlap
from wiltscout_models.data.labelled import Labelled, visible
from wiltscout_models.data.pasting import Patches, blend

ON_CROWN_SHARE = 0.6
ON_NEGATIVE_SHARE = 0.25
STRETCH = 0.1  # of each side, at most
SLANTED_STRETCH = 0.2


@dataclass(frozen=True)
class Cutting:
    side_px: int
    scales: tuple[float, float, float]  # least, likeliest and greatest magnification
    mosaic: float  # the share of crops that are made of four pictures
    decoys: float = 0.0  # the share that have roofs and cars painted in
    pasted: float = 0.0  # the share that have crowns pasted in
    slanted: float = 0.0  # the share of pieces that are turned by any angle, and stretched more


@dataclass(frozen=True)
class Mix:
    """How pictures of several forests are drawn from."""

    chances: np.ndarray  # [picture], in any unit
    patches: Patches | None = None


def chances_of(pictures: list[Labelled]) -> np.ndarray:
    """Between one chance a picture and one a crown: crowded pictures must not dominate."""
    weights = np.sqrt([max(len(picture.crowns), 1) for picture in pictures])
    return weights / weights.sum()


class Crops:
    def __init__(self, pictures: list[Labelled], cutting: Cutting, mix: Mix | None = None) -> None:
        self.pictures = pictures
        self.cutting = cutting
        self.mix = mix or Mix(chances_of(pictures))
        self.negatives: list[tuple[int, np.ndarray]] = []  # (picture, corners) to show more often
        self.pixels = [
            p.rgb if p.mask is None else np.dstack([p.rgb, p.mask * np.uint8(255)])
            for p in pictures
        ]
        self.cumulative = np.cumsum(self.mix.chances / self.mix.chances.sum())[:-1]

    def cut(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Bytes, [crop, row, column, RGB and any mask], and [box, (crop, class, corners)]."""
        side = self.cutting.side_px
        canvases = np.zeros((count, side, side, self.pixels[0].shape[2]), np.uint8)
        rows = [np.insert(self._fill(c, rng), 0, i, axis=1) for i, c in enumerate(canvases)]
        return canvases, np.concatenate(rows).astype(np.float32)

    def _fill(self, canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        side = len(canvas)
        across = down = [0, side]
        if rng.random() < self.cutting.mosaic:
            across, down = ([0, int(side * rng.uniform(0.3, 0.7)), side] for _ in range(2))
        pieces = [
            self._piece(canvas[top:bottom, left:right], rng) + np.array([0, left, top, left, top])
            for (left, right), (top, bottom) in product(pairwise(across), pairwise(down))
        ]
        boxes = np.concatenate(pieces)
        if self.mix.patches and rng.random() < self.cutting.pasted:
            boxes = self.mix.patches.paste(canvas, boxes, rng)
        if rng.random() < self.cutting.decoys:
            for _ in range(rng.integers(1, 9)):
                _paint_decoy(canvas, boxes, rng)
        return boxes

    def _subject(self, rng: np.random.Generator) -> tuple[int, np.ndarray | None]:
        """A picture, and perhaps a box in it that the piece must show."""
        if self.negatives and rng.random() < ON_NEGATIVE_SHARE:
            return self.negatives[rng.integers(len(self.negatives))]
        index = int(np.searchsorted(self.cumulative, rng.random()))
        corners = self.pictures[index].crowns[:, 1:]
        if len(corners) and rng.random() < ON_CROWN_SHARE:
            return index, corners[rng.integers(len(corners))]
        return index, None

    def _distortion(self, rng: np.random.Generator) -> np.ndarray:
        """[2, 2]: from a step in a picture to a step in its piece."""
        low, likeliest, high = np.log(self.cutting.scales)
        zoom = rng.triangular(low, likeliest, high) if low < high else low
        is_slanted = rng.random() < self.cutting.slanted
        angle = np.pi / 2 * (rng.random() if is_slanted else rng.integers(2))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        stretch = rng.uniform(-1, 1, (2, 1)) * (SLANTED_STRETCH if is_slanted else STRETCH)
        return np.exp(zoom + stretch) * turn * rng.choice([-1, 1], 2)

    def _piece(self, canvas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fill `canvas` from one picture, and return its boxes."""
        index, focus = self._subject(rng)
        distortion = self._distortion(rng)
        back = np.linalg.inv(distortion)
        room = np.array(canvas.shape[1::-1])
        extent = np.array(self.pixels[index].shape[1::-1])
        if focus is None:
            centre = rng.random(2) * extent
        else:
            centre = (focus[:2] + focus[2:]) / 2 + back @ (rng.uniform(-0.35, 0.35, 2) * room)
        # A picture smaller than the piece lies anywhere in it, on black.
        play = abs(extent - abs(back) @ room) / 2
        centre = centre.clip(extent / 2 - play, extent / 2 + play)
        shift = room / 2 - distortion @ centre
        # OpenCV counts from the middle of the first pixel, and boxes from its corner.
        warp = np.c_[distortion, shift + (distortion.sum(axis=1) - 1) / 2]
        canvas[:] = cv2.warpAffine(self.pixels[index], warp, room.tolist())

        boxes = self.pictures[index].boxes
        centres = (boxes[:, 1:3] + boxes[:, 3:]) / 2 @ distortion.T + shift
        # A crown is the oval in its box: turning the box itself would widen it.
        halves = np.sqrt((boxes[:, 3:] - boxes[:, 1:3]) ** 2 @ (distortion**2).T) / 2
        return visible(np.c_[boxes[:, 0], centres - halves, centres + halves], room)


def _paint_decoy(canvas: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> None:
    """A roof, car, boulder or bare plot: a sick crown's colours, but sharp-edged and smooth."""
    half = np.exp(rng.uniform(np.log(5), np.log(45))) * rng.uniform(0.55, 1.4, 2)
    reach = min(int(np.hypot(*half)), len(canvas) // 2 - 1)
    x, y = rng.integers(reach, len(canvas) - reach, 2)
    if overlap(np.array([[x - reach, y - reach, x + reach, y + reach]]), boxes[:, 1:]).any():
        return
    down, across = np.mgrid[-reach:reach, -reach:reach]
    turned = (across + 1j * down) * np.exp(1j * rng.uniform(0, np.pi))
    cover = (np.minimum(half[0] - abs(turned.real), half[1] - abs(turned.imag))).clip(0, 1)
    if rng.random() < 0.5:
        lobes = np.arange(2, 7)
        waves = np.cos(np.angle(turned)[..., None] * lobes + rng.uniform(0, 2 * np.pi, len(lobes)))
        rim = 0.85 + waves @ (rng.uniform(0, 0.3, len(lobes)) / lobes)
        radius = np.hypot(turned.real / half[0], turned.imag / half[1])
        cover = ((rim - radius) * half.mean() / rng.uniform(1, 2)).clip(0, 1)
    hue = rng.normal(0.03, 0.07) if rng.random() < 0.8 else rng.random()
    colour = colorsys.hsv_to_rgb(hue % 1, 0.7 * rng.random() ** 1.5, rng.uniform(90, 255))
    pitch = rng.uniform(0, 0.2) * np.sign(turned.imag - rng.uniform(-1, 1) * half[1])
    ribs = rng.uniform(0, 0.06) * np.sin(turned.real * rng.uniform(0.3, 2))
    stains = cv2.resize(rng.normal(0, rng.uniform(0, 0.12), (5, 5)), cover.shape)
    light = 1 + pitch + ribs + stains + rng.normal(0, rng.uniform(0, 0.04), cover.shape)
    blend(canvas[y - reach : y + reach, x - reach : x + reach], light[..., None] * colour, cover)

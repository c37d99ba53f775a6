"""A closer look at the doubtful crowns of a picture.

A picture is resized for the crowns in its middle. When the camera leans or the ground falls away,
others are much further off, and reach the network too small to be sure of.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from wiltscout.inference.boxes import Boxes, suppress
from wiltscout.inference.card import ModelCard
from wiltscout.inference.tiling import Size
from wiltscout.picture import Picture

DOUBT = (0.15, 1.3)  # of the model's threshold: a box between them may go either way
LEAST_GAIN = 1.2  # in magnification; a look from no closer would give the same answer
MOST_SCALE = 3.0  # beyond it, a picture has no more to show
CROP_PX = 160
ACROSS = 2  # crops lie side by side on a sheet of one size, so that a back end keeps one plan


@dataclass(frozen=True)
class SecondLook:
    """Show the network `sheet` as it is, and give its boxes to `revised`."""

    sheet: Picture
    size: Size  # of the picture
    first: Boxes
    doubted: np.ndarray  # [crop], an index into `first`
    scales: np.ndarray  # [crop]

    @classmethod
    def of(
        cls,
        picture: Picture,
        first: Boxes,
        first_scale: float,
        gsd_at: Callable[[np.ndarray], np.ndarray],
        card: ModelCard,
    ) -> "SecondLook | None":
        """None if it would add nothing. `gsd_at` gives the metres of pixels [n, 2], or NaN."""
        doubted = np.flatnonzero(first.confidence < DOUBT[1] * card.confidence)
        if not len(doubted):
            return None
        scales = np.minimum(gsd_at(first[doubted].centres) / card.gsd_m, MOST_SCALE)
        far = np.flatnonzero(scales > LEAST_GAIN * first_scale)
        if not len(far):
            return None
        chosen = far[np.argsort(-first.confidence[doubted[far]])][: ACROSS**2]
        doubted, scales = doubted[chosen], scales[chosen]
        sheet = np.zeros((ACROSS * CROP_PX, ACROSS * CROP_PX, 3), np.uint8)
        for index, (centre, scale) in enumerate(zip(first[doubted].centres, scales, strict=True)):
            left, top = _corner(index)
            sheet[top : top + CROP_PX, left : left + CROP_PX] = _crop(picture, centre, scale)
        return cls(Picture.from_rgb(sheet), picture.size, first, doubted, scales)

    def revised(self, on_sheet: Boxes) -> Boxes:
        """Each doubted box gives way to the surest that its crop has in its place, or to none."""
        rows = self.first.rows()
        for index, (box, scale) in enumerate(zip(self.doubted, self.scales, strict=True)):
            low, high = self.first.corners[box].reshape(2, 2)
            middle = _corner(index) + CROP_PX / 2
            reach = np.minimum(scale * (high - low), CROP_PX) / 2
            here = on_sheet[(abs(on_sheet.centres - middle) < reach).all(axis=1)]
            rows[box, 4] = 0
            if len(here):
                rows[box] = here.rows()[here.confidence.argmax()]
                corners = (rows[box, :4].reshape(2, 2) - middle) / scale + (low + high) / 2
                rows[box, :4] = corners.clip(0, self.size).ravel()
        return suppress(rows)


def faintest(card: ModelCard) -> float:
    """The faintest box that may get a second look."""
    return DOUBT[0] * card.confidence


def _corner(index: int) -> np.ndarray:
    """Of a crop on the sheet: (left, top)."""
    return CROP_PX * np.array([index % ACROSS, index // ACROSS])


def _crop(picture: Picture, centre: np.ndarray, scale: float) -> np.ndarray:
    """Only the part that is needed has its colour converted. Beyond the picture, it is black."""
    reach = CROP_PX / 2 / scale + 1
    low = np.maximum((centre - reach) // 2 * 2, 0).astype(int)
    high = np.minimum((centre + reach) // 2 * 2 + 2, picture.size).astype(int)
    rgb = picture.crop(*low, *high).rgb()
    # OpenCV counts from the middle of the first pixel, and boxes from its corner.
    shift = CROP_PX / 2 - scale * (centre - low) + (scale - 1) / 2
    return cv2.warpAffine(rgb, np.c_[scale * np.eye(2), shift], (CROP_PX, CROP_PX))

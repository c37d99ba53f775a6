"""The colours of JPEGs from a hardware decoder, which may convert them and not say so."""

from itertools import product

import cv2
import numpy as np

from wiltscout.errors import DeviceError
from wiltscout.picture import Picture, rgb_from_yuv

MOST_DIFFERENCE = 4.0  # grey levels, on average; decoders enlarge colour in different ways


class JpegColours:
    """Software decodes the first sound picture too, and the colour space that matches is kept."""

    def __init__(self) -> None:
        self._rgb_from_planes: np.ndarray | None = None

    def corrected(self, decoded: Picture, jpeg: bytes) -> Picture | None:
        """None while the JPEGs are damaged, as a camera's first ones often are."""
        if self._rgb_from_planes is None:
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
            if (true := cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)) is None:
                return None
            self._rgb_from_planes = _matching(decoded, Picture.from_rgb(true))
        return Picture(decoded.planes, self._rgb_from_planes)


def _matching(decoded: Picture, true: Picture) -> np.ndarray:
    if decoded.size == true.size:
        # JPEG's own comes first, since a grey picture fits several.
        spaces = [rgb_from_yuv(*space) for space in product((601, 709), (True, False))]
        errors = [cv2.absdiff(Picture(decoded.planes, s).rgb(), true.rgb()).mean() for s in spaces]
        if min(errors) <= MOST_DIFFERENCE:
            return spaces[np.argmin(errors)]
    raise DeviceError("the hardware decoder's picture differs from software's")

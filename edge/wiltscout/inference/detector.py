"""The detector that every command uses."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import log2
from typing import Generic, NamedTuple, TypeVar

from wiltscout.errors import InputError
from wiltscout.inference.backend import Workload
from wiltscout.inference.boxes import Boxes, suppress
from wiltscout.inference.choice import open_backend
from wiltscout.inference.model import Model
from wiltscout.inference.second_look import SecondLook
from wiltscout.inference.tiling import Tiling, tiling_for, whole_strides
from wiltscout.picture import Picture

log = logging.getLogger(__name__)

SCALE_STEPS_PER_DOUBLING = 3  # few sizes, so that a back end can keep a plan for each
TILE_SLACK = 9 / 8  # one slightly larger tile costs less than two that overlap
SCALE_LIMITS = (1 / 32, 2.0)

T = TypeVar("T")


class Footage(NamedTuple):
    """What most of a flight's frames are like."""

    size: tuple[int, int] = (1920, 1080)
    gsd_m: float = 0.047  # a 74 degree lens, 60 m above the crowns


@dataclass
class _Job(Generic[T]):
    tag: T
    look: SecondLook | None = None
    boxes: Boxes | None = None  # once they are final


class Detector:
    """With `input_px`, every picture is resized to that longest side, whatever its resolution.

    With `footage`, a TensorRT engine that was tuned for other pictures is built again.
    """

    def __init__(
        self,
        model: Model | None = None,
        backend: str = "auto",
        input_px: int | None = None,
        footage: Footage | None = None,
    ) -> None:
        self.model, self.input_px = model or Model.load(), input_px
        if self.model.card.task != "detect":
            raise InputError(
                f"{self.model.path} maps stands and finds no crowns: "
                "use it with `wiltscout stands`."
            )
        self.longest_px = whole_strides(input_px or self.model.card.input_px * TILE_SLACK)
        usual = self.tiling_for(*(footage or Footage()))
        workload = Workload(self.longest_px, usual, is_known=footage is not None)
        self.backend = open_backend(self.model, backend, workload)
        log.info("Detecting with %s on the %s back end.", self.model.path.name, self.backend.name)

    def scale_for(self, size: tuple[int, int], gsd_m: float | None) -> float:
        """The magnification that brings a picture to the model's ground resolution."""
        if self.input_px:
            return self.input_px / max(size)
        if gsd_m is None:
            return 1.0
        scale = min(max(gsd_m / self.model.card.gsd_m, SCALE_LIMITS[0]), SCALE_LIMITS[1])
        return 2 ** (round(log2(scale) * SCALE_STEPS_PER_DOUBLING) / SCALE_STEPS_PER_DOUBLING)

    def tiling_for(self, size: tuple[int, int], gsd_m: float | None) -> Tiling:
        return tiling_for(size, self.scale_for(size, gsd_m), self.longest_px)

    def start(
        self, picture: Picture, gsd_m: float | None = None, confidence: float | None = None
    ) -> Callable[[], Boxes]:
        """Begin on a picture, and return what waits for its boxes.

        At most `backend.depth` may be unfinished at a time, and they finish in order.
        """
        least = self.model.card.confidence if confidence is None else confidence
        tiling = self.tiling_for(picture.size, gsd_m)
        candidates = self.backend.start(picture, tiling)
        return lambda: suppress(tiling.gather(candidates(), least))

    def detect(
        self, picture: Picture, gsd_m: float | None = None, confidence: float | None = None
    ) -> Boxes:
        """`gsd_m` is the metres per pixel at the crowns. Without it, nothing is resized."""
        return self.start(picture, gsd_m, confidence)()

    def stream(
        self,
        jobs: Iterable[tuple[T, Picture, float | None]],
        confidence: float | None = None,
        look_again: Callable[[T, Boxes], SecondLook | None] = lambda tag, boxes: None,
    ) -> Iterator[tuple[T, Boxes]]:
        """Each job's tag with its boxes, in order, with several pictures in flight.

        `look_again` hears of each job's first boxes, and may ask for a second look.
        """
        unsent: deque[_Job[T]] = deque()
        flying: deque[tuple[_Job[T], Callable[[], Boxes]]] = deque()

        def land() -> None:
            job, wait = flying.popleft()
            boxes = wait()
            if job.look:
                job.boxes = job.look.revised(boxes)
            elif look := look_again(job.tag, boxes):
                job.look = look
                flying.append((job, self.start(look.sheet, None, confidence)))
            else:
                job.boxes = boxes

        def finished() -> Iterator[tuple[T, Boxes]]:
            while unsent and (boxes := unsent[0].boxes) is not None:
                yield unsent.popleft().tag, boxes

        for tag, picture, gsd_m in jobs:
            while len(flying) == self.backend.depth:
                land()
            unsent.append(_Job(tag))
            flying.append((unsent[-1], self.start(picture, gsd_m, confidence)))
            yield from finished()
        while flying:
            land()
            yield from finished()

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

"""What a detector finds, and how a network's candidates become it."""

from dataclasses import dataclass

import numpy as np

SAME_CROWN_IOU = 0.4
VOTE_IOU = 0.55
SAME_BOX_IOU, CONFIDENCE_SLACK = 0.7, 0.1  # what rounding may do to a box


@dataclass(frozen=True)
class Boxes:
    """Parallel arrays. Corners count from the top-left corner of the top-left pixel."""

    corners: np.ndarray  # [box, (x1, y1, x2, y2)]
    confidence: np.ndarray  # [box]
    label: np.ndarray  # [box], an index into the model's labels

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, chosen: np.ndarray) -> "Boxes":
        return Boxes(self.corners[chosen], self.confidence[chosen], self.label[chosen])

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Boxes":
        """From [box, (x1, y1, x2, y2, confidence, label)]."""
        rows = np.asarray(rows, float).reshape(-1, 6)
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))

    @property
    def centres(self) -> np.ndarray:
        """[box, (x, y)]."""
        return (self.corners[:, :2] + self.corners[:, 2:]) / 2

    def rows(self) -> np.ndarray:
        """As `from_rows` takes them."""
        return np.c_[self.corners, self.confidence, self.label]


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of every box of `a` with every box of `b`."""
    return _iou(a.T[:, :, None], b.T)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The first axis of each is (x1, y1, x2, y2)."""
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    area_a, area_b = ((c[2] - c[0]) * (c[3] - c[1]) for c in (a, b))
    return shared / (area_a + area_b - shared + 1e-9)


def agreement(one: Boxes, other: Boxes, confidence: float) -> np.ndarray:
    """For each confident box of either, whether the other has nearly the same one."""
    is_same = overlap(one.corners, other.corners) > SAME_BOX_IOU
    is_same &= abs(one.confidence[:, None] - other.confidence) < CONFIDENCE_SLACK
    is_same &= one.label[:, None] == other.label
    return np.r_[
        is_same[one.confidence >= confidence].any(axis=1),
        is_same.T[other.confidence >= confidence].any(axis=1),
    ]


def suppress(candidates: np.ndarray) -> Boxes:
    """One box per crown, whatever its label, from rows as `Boxes.from_rows` takes them.

    The candidates that lose still vote on the winner's corners, which steadies its centre.
    """
    found = Boxes.from_rows(candidates)
    found = found[
        np.argsort(-found.confidence, kind="stable")[: np.count_nonzero(found.confidence)]
    ]
    if not len(found):
        return found
    surer, fainter, iou = _rivals(found.corners)
    # A box wins unless a surer winner overlaps it. Each round settles one more link of a chain.
    wins = np.ones(len(found), bool)
    while True:
        unbeaten = np.bincount(fainter[wins[surer]], minlength=len(found)) == 0
        if (unbeaten == wins).all():
            break
        wins = unbeaten
    surer, fainter = surer[iou > VOTE_IOU], fainter[iou > VOTE_IOU]
    ballots = np.vstack([found.corners.T, np.ones(len(found))]) * found.confidence
    box, voter = np.concatenate([surer, fainter]), np.concatenate([fainter, surer])
    totals = (ballots + [np.bincount(box, each[voter], len(found)) for each in ballots])[:, wins]
    return Boxes((totals[:4] / totals[4]).T, found.confidence[wins], found.label[wins])


def _rivals(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lower and higher index, and the overlap, of each pair of boxes on one crown.

    It sweeps from left to right, so the work grows with the boxes and not with their square.
    """
    order = np.argsort(corners[:, 0])
    swept, index = np.ascontiguousarray(corners[order].T), np.arange(len(order))
    left, top, right, bottom = swept
    reach = np.searchsorted(left, right - SAME_CROWN_IOU * (right - left))
    counts = np.maximum(reach - index - 1, 0)
    first = np.repeat(index, counts)
    second = np.arange(len(first)) + np.repeat(index + 1 - (np.cumsum(counts) - counts), counts)
    meet = np.flatnonzero((top[second] < bottom[first]) & (top[first] < bottom[second]))
    first, second = first[meet], second[meet]
    iou = _iou(swept.take(first, 1), swept.take(second, 1))
    same = iou > SAME_CROWN_IOU
    first, second = order[first[same]], order[second[same]]
    return np.minimum(first, second), np.maximum(first, second), iou[same]

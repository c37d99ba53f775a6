"""The public data sets that the shipped detector learns from, and how much of each it sees."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from wiltscout_models.data.crops import Mix, chances_of
from wiltscout_models.data.folders import Reading, Source
from wiltscout_models.data.labelled import DOUBTFUL, Labelled, load
from wiltscout_models.data.pasting import Patch, Patches, crowns_of, ground_of

GSD_M = 0.09
LABEL = "sick_tree"
GROUND_PATCHES = 800  # from each forest
LOOSE_FILL = 0.78  # of the side of a NEON crop that has a margin
TIGHT_FILL = 0.92
QUILTS = 400
QUILT_PX = 448
HELD_OUT_PLOT = "SOAP_061"  # it is the one NEON scene with every dead crown labelled
LIVE_LARCH_CLASSES = ("Other", "Larch-H")


@dataclass(frozen=True)
class Forest:
    """A folder of whole scenes."""

    folder: str
    gsd_m: float
    share: float = 0.0  # of the crops


DISCOLOURED = Forest("discoloured-trees/train", 0.09, 0.35)
PDT = Forest("pdt-pine/train", 0.07, 0.21)
HUODITANG = Forest("huoditang/train", 0.12, 0.05)
PLOTS = Forest("neon-plots", 0.1, 0.08)
UNLABELLED = Forest("neon-plots/unlabelled", 0.1, 0.1)
CROWNS = Forest("neon-crowns", GSD_M, 0.1)  # single crowns, laid side by side to make scenes
LARCH = Forest("larch-damage/train", 0.06, 0.04)
SOIL = Forest("bare-soil", 0.1, 0.04)
# Bare broadleaves look like the dead ones of other sets, so they get a small share.
AUTUMN = Forest("autumn-leafoff", 0.09, 0.04)
WATCHED = Forest("pdt-pine/val", 0.07)  # never trained on


@dataclass(frozen=True)
class Imagery:
    scenes: dict[Forest, list[Labelled]]
    dead_crowns: list[Patch]
    live_crowns: list[list[Patch]]
    shares: dict[Forest, float] = field(default_factory=dict)  # in place of their own

    @classmethod
    def read(cls, root: Path) -> "Imagery":
        plain = DISCOLOURED, PDT, HUODITANG, PLOTS, UNLABELLED, SOIL, AUTUMN
        scenes = {forest: read_forest(root, forest) for forest in plain}
        del scenes[PLOTS][::4]  # held out, as look-alikes
        scenes[UNLABELLED] = [_in_doubt(picture) for picture in scenes[UNLABELLED]]
        scenes[LARCH], live_larches = _larches(root)
        crops = read_forest(root, CROWNS)
        crops = [crop for crop in crops if HELD_OUT_PLOT not in crop.source.path.name]
        patches = [_neon_patch(crop) for crop in crops]
        scenes[CROWNS] = _quilts(crops[0].source, patches)
        dead = [patch for patch in patches if not patch.is_live_crown]
        return cls(scenes, dead, [[p for p in patches if p.is_live_crown], live_larches])

    def without(self, *forests: Forest) -> "Imagery":
        return replace(self, scenes={f: p for f, p in self.scenes.items() if f not in forests})

    def pictures(self) -> list[Labelled]:
        return [picture for pictures in self.scenes.values() for picture in pictures]

    def mix(self) -> Mix:
        rng = np.random.default_rng(0)
        chances = [
            self.shares.get(f, f.share) * chances_of(each) for f, each in self.scenes.items()
        ]
        labelled = [self.scenes[forest] for forest in (DISCOLOURED, PDT) if forest in self.scenes]
        sick = [self.dead_crowns, self.dead_crowns, *map(crowns_of, labelled)]
        # A bare broadleaf among green trees is a dead tree, so autumn's are never pasted.
        grounds = [self.scenes[f] for f in (DISCOLOURED, PDT, PLOTS, SOIL) if f in self.scenes]
        ground = [patch for each in grounds for patch in ground_of(each, GROUND_PATCHES, rng)]
        healthy = [*self.live_crowns, ground, ground]
        return Mix(np.concatenate(chances), Patches(sick, healthy))


def read_forest(root: Path, forest: Forest) -> list[Labelled]:
    """Its pictures, with every labelled crown in the one class."""
    has_no_labels = forest in (UNLABELLED, CROWNS)
    reading = Reading(names=[LABEL], unlabelled_are_empty=has_no_labels)
    pictures = load([root / forest.folder], reading, forest.gsd_m, GSD_M).pictures
    for picture in pictures:
        picture.boxes[:, 0] = 0
    return pictures


def _in_doubt(picture: Labelled) -> Labelled:
    """Only the teacher says what is in it. The box is wide enough to cover it at any turn."""
    side = max(picture.rgb.shape)
    return replace(picture, boxes=np.array([[DOUBTFUL, -side, -side, 2 * side, 2 * side]]))


def _neon_patch(crop: Labelled) -> Patch:
    state, origin = crop.source.path.name.split("_")[:2]
    filled = LOOSE_FILL if origin.isdigit() else TIGHT_FILL
    return Patch(crop.rgb, filled, is_live_crown=state == "alive")


def _quilts(source: Source, patches: list[Patch]) -> list[Labelled]:
    """Rows of dead and live crowns. None stands out from a background, so its looks must tell."""
    rng = np.random.default_rng(0)
    quilts = []
    for _ in range(QUILTS):
        rgb = np.zeros((QUILT_PX, QUILT_PX, 3), np.uint8)
        boxes = []
        across = int(rng.choice([7, 8, 7, 4, 8, 14]))
        side = QUILT_PX // across
        fitting = [patch for patch in patches if 0.7 < len(patch.rgb) / side < 2.5]
        is_live = np.array([patch.is_live_crown for patch in fitting])
        chances = np.where(is_live, 0.8 / is_live.sum(), 0.2 / (~is_live).sum())
        for cell, index in enumerate(rng.choice(len(fitting), across**2, p=chances)):
            patch = fitting[index]
            top, left = np.multiply(divmod(cell, across), side)
            square = cv2.resize(patch.rgb, (side, side), interpolation=cv2.INTER_AREA)
            rgb[top : top + side, left : left + side] = square
            if not patch.is_live_crown:
                inset = side * (1 - patch.filled) / 2
                boxes.append(
                    [0, left + inset, top + inset, left + side - inset, top + side - inset]
                )
        quilts.append(Labelled(source, rgb, np.reshape(boxes, (-1, 5))))
    return quilts


def _larches(root: Path) -> tuple[list[Labelled], list[Patch]]:
    """The scenes and their live crowns. Larches that moths have browned are left in doubt."""
    larches = load([root / LARCH.folder], Reading(), LARCH.gsd_m, GSD_M)
    live_classes = [larches.labels.index(name) for name in LIVE_LARCH_CLASSES]
    scenes = []
    live = []
    for picture in larches.pictures:
        is_live = np.isin(picture.boxes[:, 0], live_classes)
        live += crowns_of([replace(picture, boxes=picture.boxes[is_live])])
        browned = picture.boxes[~is_live]
        browned[:, 0] = DOUBTFUL
        scenes.append(replace(picture, boxes=browned))
    return scenes, [replace(patch, label=0, is_live_crown=True) for patch in live]

"""The recipe. Each stage leaves its result in a folder, and is not run again while it is there."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import torch

from wiltscout.atomic import replacing
from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.data.labelled import Dataset, Labelled
from wiltscout_models.hardware import Hardware
from wiltscout_models.recipe import Recipe
from wiltscout_models.shipped import imagery as sets
from wiltscout_models.shipped.distilling import Distilling
from wiltscout_models.shipped.imagery import Imagery
from wiltscout_models.shipped.teacher import Teacher, TeacherTraining
from wiltscout_models.training import Training
from wiltscout_models.training_run import TrainingRun

log = logging.getLogger(__name__)

TEACHING = Recipe(
    network="sebie-yolov5+levels",
    steps=900,
    batch=32,
    crop_px=384,
    learning_rate=2e-3,
    scales=(0.38, 0.82, 1.7),
    mosaic=0.7,
    decoys=0.15,
    pasted=0.35,
    slanted=0.5,
)
DISTILLING = replace(TEACHING, steps=10000, batch=48, learning_rate=3e-3, seed=1)
# What one CPU core does in two hours. The teacher alone would take it much of a day.
WITHOUT_TEACHER = replace(
    TEACHING,
    network="sebie-yolov5",
    steps=7500,
    batch=12,
    crop_px=320,
    scales=(0.45, 0.88, 1.6),
    decoys=0.08,
    pasted=0.25,
    frozen=3,
)
# Half an hour more. Its crops are more like the whole pictures that set the levels in flight.
FINISHING = replace(
    WITHOUT_TEACHER,
    network=TEACHING.network,
    steps=1875,
    batch=8,
    crop_px=384,
    learning_rate=1.2e-3,
    mosaic=0.4,
    pasted=0.15,
    seed=2,
)
# PDT has ten times the crowns in a tile, and a short run would learn little else.
SHARES_WITHOUT_TEACHER = {sets.DISCOLOURED: 0.52, sets.PDT: 0.13, sets.AUTUMN: 0.03}
SAVES = 8

T = TypeVar("T", bound=Training)


@dataclass(frozen=True)
class Stages:
    imagery: Imagery
    watched: list[Labelled]  # scored at each save
    start: Checkpoint
    folder: Path
    hardware: Hardware

    def distilled(self, steps: int | None = None) -> Checkpoint:
        teacher = self._teacher()
        training = self._training(Distilling, DISTILLING, self.imagery, steps)
        training.learn_from(teacher)
        return self._finished(training)

    def from_labels(self, steps: int | None = None) -> Checkpoint:
        labelled = replace(self.imagery.without(sets.UNLABELLED), shares=SHARES_WITHOUT_TEACHER)
        first = self._training(Training, WITHOUT_TEACHER, labelled, steps)
        rest = replace(self, start=self._finished(first, "draft.pt"))
        last_steps = steps and max(steps * FINISHING.steps // WITHOUT_TEACHER.steps, 1)
        return rest._finished(rest._training(Training, FINISHING, labelled, last_steps))

    def _finished(self, training: Training, name: str = "pupil.pt") -> Checkpoint:
        saved = self.folder / name
        if saved.exists():
            training.resume(saved)
        TrainingRun(training, saved, lambda row: log.info("pupil: %s", row)).steps(SAVES)
        return Checkpoint.load(saved)

    def _teacher(self) -> Teacher:
        saved = self.folder / "teacher.pt"
        if not saved.exists():
            labelled = self.imagery.without(sets.UNLABELLED)
            training = self._training(TeacherTraining, TEACHING, labelled)
            with replacing(saved) as draft:
                TrainingRun(training, draft, lambda row: log.info("teacher: %s", row)).steps(1)
        teacher = Teacher(self.start, TEACHING.network)
        teacher.load_state_dict(torch.load(saved, weights_only=True)["weights"])
        return teacher.to(self.hardware.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def _training(
        self, kind: type[T], recipe: Recipe, imagery: Imagery, steps: int | None = None
    ) -> T:
        recipe = replace(recipe, steps=steps or recipe.steps)
        pictures = imagery.pictures()
        folders = ", ".join(forest.folder for forest in imagery.scenes)
        dataset = Dataset(folders, [sets.LABEL], sets.GSD_M, pictures)
        split = pictures, self.watched
        return kind(dataset, split, recipe, self.hardware, self.start, mix=imagery.mix())

"""The one training loop, for detectors and segmenters alike."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

from wiltscout.errors import InputError
from wiltscout.inference.boxes import overlap
from wiltscout.inference.card import ModelCard
from wiltscout_models.checkpoint import Checkpoint
from wiltscout_models.data.batches import batches
from wiltscout_models.data.crops import Crops, Cutting, Mix
from wiltscout_models.data.labelled import Dataset, Labelled
from wiltscout_models.data.splits import Split, is_enough_to_judge, is_marked
from wiltscout_models.evaluation import STAND_THRESHOLD, BoxScores, Figures
from wiltscout_models.hardware import Hardware
from wiltscout_models.losses.aligned import aligned_loss
from wiltscout_models.losses.anchored import anchored_loss
from wiltscout_models.losses.boxes import BOX_LOSSES
from wiltscout_models.muon import Muon
from wiltscout_models.networks.anchor_free import AnchorFree
from wiltscout_models.networks.blocks import Backbone, Conv
from wiltscout_models.networks.catalogue import build
from wiltscout_models.networks.design import Design
from wiltscout_models.networks.detector import BoxNetwork
from wiltscout_models.networks.yolov5 import ANCHORS_PER_LEVEL, BOX_VALUES, YOLOv5
from wiltscout_models.prediction import find_boxes, validate
from wiltscout_models.recipe import Recipe

WARM_UP_STEPS = 100
AVERAGED_SHARE = 1 / 8  # of the steps so far, that the averaged weights remember
MAX_GRADIENT = 10.0


class Training:
    """Call `advance` for each step. `average` is the model: its weights' moving average."""

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        recipe: Recipe,
        hardware: Hardware,
        start: Checkpoint | None = None,
        cuda_graphs: bool = False,
        mix: Mix | None = None,
    ) -> None:
        pictures, self.held_out = split
        for name, part in (("training", pictures), ("held-out", self.held_out)):
            if not any(map(is_marked, part)):
                raise InputError(f"Nothing is labelled in the {name} pictures of {dataset.name}.")
        if recipe.keep and not (start and is_continued(start.card, recipe.network, dataset)):
            raise InputError("--keep needs --weights of the same network and classes.")
        self.recipe, self.hardware, self.step = recipe, hardware, 0
        self.card = _card(dataset, split, recipe, start)
        torch.manual_seed(recipe.seed)
        self.network = self._starting_network(pictures, start)
        self.loss = _loss(self.network, recipe)
        self.network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        # Crops are levelled before they are spoiled. After it, no crown would ever look faint.
        self.network.levels = nn.Identity()
        self._averaged, self._current = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.average, self.network)
        )
        self._started = [tensor.clone() for tensor in self._current] if recipe.keep else []
        if recipe.keep:
            # Statistics of one forest's few pictures would shift every feature in all the others.
            self.network.eval()
        if recipe.frozen and isinstance(backbone := self.network.backbone, Backbone):
            backbone.to_p3[: recipe.frozen].eval().requires_grad_(False)

        cutting = Cutting(
            recipe.crop_px,
            recipe.scales,
            recipe.mosaic,
            recipe.decoys,
            recipe.pasted,
            recipe.slanted,
        )
        self.crops = Crops(list(pictures), cutting, mix)
        self._batches: Iterator[tuple[Tensor, Tensor]] | None = None
        if recipe.mine:
            if start is None or start.card.labels != dataset.labels:
                raise InputError("--mine needs --weights that already know these classes.")
            self._mine(start.card)

        self.optimisers = self._optimisers()
        self.scaler = torch.GradScaler("cuda", enabled=hardware.precision == torch.float16)
        self.forward: nn.Module = self.network
        if cuda_graphs:
            self._capture()
        if hardware.processes > 1:
            self.forward = DistributedDataParallel(self.network, broadcast_buffers=False)

    def advance(self) -> Tensor:
        """One step. The loss stays on the device, since reading it would wait for the GPU."""
        recipe = self.recipe
        self.step += 1
        self._batches = self._batches or batches(self.crops, recipe, self.hardware, self.step)
        loss = self._loss_on(*next(self._batches))
        self.network.zero_grad()
        self.scaler.scale(loss).backward()
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
            # Each by itself: the scaler skips only the optimiser in which FP16 overflowed, and a
            # shared norm would hand its NaN to the other.
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            nn.utils.clip_grad_norm_(weights, MAX_GRADIENT)
        warm_up = min(WARM_UP_STEPS, recipe.steps / 10)
        share = min(self.step / warm_up, 1.02 - self.step / recipe.steps)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * share * group.get("pace", 1)
            self.scaler.step(optimiser)
        self.scaler.update()
        weight = 1 / (1 + AVERAGED_SHARE * (self.step - 1))
        latest: Sequence[Tensor] = self._current
        if recipe.keep:  # Wortsman et al., 2022: such a blend keeps most of what each end knows
            latest = torch._foreach_lerp(self._current, self._started, recipe.keep)
        torch._foreach_lerp_(self._averaged, list(latest), weight)
        return loss.detach()

    def validate(self) -> Figures:
        """Score the model on the held-out pictures, which set its threshold if there are enough."""
        if not torch.stack([tensor.sum() for tensor in self._averaged]).isfinite().all():
            raise InputError(f"Training diverged by step {self.step}: lower --learning-rate.")
        scores = validate(self.average, self.card, self.held_out, self.hardware)
        figures = {name: round(value, 4) for name, value in scores.figures().items()}
        confidence = STAND_THRESHOLD
        if isinstance(scores, BoxScores):
            figures["crown_ap"] = round(scores.crowns().ap(), 4)
            confidence = scores.best_confidence()
        is_judged = is_enough_to_judge(self.held_out)
        record = {"step": self.step, "held_out": figures if is_judged else dict.fromkeys(figures)}
        self.card = self.card.model_copy(update={"provenance": self.card.provenance | record})
        if is_judged:
            self.card = self.card.model_copy(update={"confidence": confidence})
        return figures

    def save(self, path: Path) -> None:
        unfinished = {
            "step": self.step,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "scaler": self.scaler.state_dict(),
        }
        is_done = self.step == self.recipe.steps
        Checkpoint(self.average, self.card, None if is_done else unfinished).save(path)

    def resume(self, path: Path) -> None:
        saved = Checkpoint.load(path)
        was, now = (
            ModelCard.model_validate_json(c.model_dump_json()) for c in (saved.card, self.card)
        )
        # A save from before an option existed was trained with its default.
        settings = [
            asdict(Recipe()) | card.provenance.get("recipe", {}) | {"labels": card.labels}
            for card in (was, now)
        ]
        if changed := [name for name in settings[1] if settings[0].get(name) != settings[1][name]]:
            raise InputError(
                f"{path} was trained with {changed[0]} {settings[0].get(changed[0])}: resume with "
                "the same options, or start from it with --weights."
            )
        self._batches = None
        self.average.load_state_dict(saved.network.state_dict())
        self.step = saved.unfinished["step"] if saved.unfinished else self.recipe.steps
        if saved.unfinished:
            self.network.load_state_dict(saved.unfinished["network"])
            states = saved.unfinished["optimisers"]
            for optimiser, state in zip(self.optimisers, states, strict=True):
                optimiser.load_state_dict(state)
            if saved.unfinished["scaler"]:  # only FP16 has one
                self.scaler.load_state_dict(saved.unfinished["scaler"])

    def _capture(self) -> None:
        """On a GPU, replay `forward` as a CUDA graph: its launches cost more than its sums."""
        if self.hardware.device.type == "cuda":
            example = next(batches(self.crops, self.recipe, self.hardware, 0))[0]
            with self.hardware.autocast():
                torch.cuda.make_graphed_callables(self.forward, (example,))

    def _starting_network(self, pictures: list[Labelled], start: Checkpoint | None) -> nn.Module:
        recipe = self.recipe
        network = build(recipe.network, recipe.size, len(self.card.labels))
        if start:
            _inherit(network, start.network)
        elif recipe.fit_anchors and isinstance(network, YOLOv5):
            rng = np.random.default_rng(recipe.seed)
            network.fit_anchors(_sides_as_cropped(pictures, recipe, rng), rng)
        return network

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        recipe = self.recipe
        convolutions = [module[0] for module in self.network.modules() if isinstance(module, Conv)]
        hidden = [c.weight for c in convolutions if isinstance(c, nn.Conv2d) and c.groups == 1]
        hidden = [weight for weight in hidden if weight.requires_grad]
        taken = set(map(id, hidden))
        rest = [p for p in self.network.parameters() if p.requires_grad and id(p) not in taken]
        return [
            Muon(hidden, recipe.learning_rate, recipe.weight_decay, self.hardware.precision),
            torch.optim.AdamW(self._paced(rest), recipe.learning_rate, weight_decay=0, fused=True),
        ]

    def _paced(self, weights: list[nn.Parameter]) -> list[dict[str, Any]]:
        """Groups of weights. One that has a `pace` learns at that share of the rate."""
        return [{"params": weights}]

    def _loss_on(self, pixels: Tensor, targets: Tensor) -> Tensor:
        with self.hardware.autocast():
            outputs = self.forward(pixels)
        return self.loss(outputs, targets)

    def _mine(self, start: ModelCard) -> None:
        assert isinstance(self.average, BoxNetwork)
        pictures, as_crowns = self.crops.pictures, self.recipe.mine == "crowns"
        least = start.confidence if as_crowns else start.possible_confidence
        found, count = find_boxes(self.average, self.card, pictures, self.hardware, least), 0
        for index, (picture, boxes) in enumerate(zip(pictures, found, strict=True)):
            new = boxes[overlap(boxes.corners, picture.boxes[:, 1:]).sum(axis=1) == 0]
            count += len(new)
            if as_crowns:
                rows = np.vstack([picture.boxes, np.c_[new.label, new.corners]])
                pictures[index] = replace(picture, boxes=rows)
            else:
                self.crops.negatives += [(index, corners) for corners in new.corners]
        self.card.provenance["model_labelled_crowns" if as_crowns else "hard_negatives"] = count


def is_continued(start: ModelCard, network: str, dataset: Dataset) -> bool:
    """Whether every weight will mean what it meant in `start`."""
    return Design.parse(start.network) == Design.parse(network) and start.labels == dataset.labels


def _card(dataset: Dataset, split: Split, recipe: Recipe, start: Checkpoint | None) -> ModelCard:
    provenance = {
        "dataset": dataset.name,
        "pictures": {"train": len(split[0]), "val": len(split[1])},
        "recipe": asdict(recipe),
    }
    card = ModelCard(
        task="segment" if Design.parse(recipe.network).segments else "detect",
        network=recipe.network,
        size=recipe.size,
        labels=dataset.labels,
        gsd_m=dataset.gsd_m,
        provenance=provenance,
    )
    if start is None:
        return card
    provenance["started_from"] = start.card.provenance
    return card.model_copy(update={"confidence": start.card.confidence, "provenance": provenance})


def _inherit(network: nn.Module, start: nn.Module) -> None:
    """Take every weight that fits. With new classes, a YOLOv5 head keeps its box outputs."""
    own = network.state_dict()
    for name, weights in start.state_dict().items():
        if name in own and own[name].shape == weights.shape:
            own[name].copy_(weights)
        elif isinstance(network, YOLOv5) and name.startswith("heads."):
            new, old = (w.unflatten(0, (ANCHORS_PER_LEVEL, -1)) for w in (own[name], weights))
            new[:, :BOX_VALUES] = old[:, :BOX_VALUES]


def _sides_as_cropped(
    pictures: list[Labelled], recipe: Recipe, rng: np.random.Generator
) -> np.ndarray:
    boxes = np.concatenate([picture.crowns for picture in pictures])
    sides = rng.permuted(rng.choice(boxes[:, 3:] - boxes[:, 1:3], 4000), axis=1)
    low, _, high = np.log(recipe.scales)
    return sides * np.exp(
        rng.uniform(low, high, (len(sides), 1)) + rng.normal(0, 0.05, sides.shape)
    )


def _loss(network: nn.Module, recipe: Recipe) -> Callable[..., Tensor]:
    box_loss = BOX_LOSSES[Design.parse(recipe.network).box_loss]
    if isinstance(network, YOLOv5):
        return partial(anchored_loss, anchors=network.anchors.clone(), box_loss=box_loss)
    if isinstance(network, AnchorFree):
        return partial(aligned_loss, network=network, box_loss=box_loss)
    return lambda logits, masks: binary_cross_entropy_with_logits(logits.float(), masks)

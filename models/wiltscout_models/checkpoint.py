"""A network with its card, saved as tensors and text so that loading runs no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wiltscout.atomic import replacing
from wiltscout.errors import InputError
from wiltscout.inference.card import ModelCard
from wiltscout.inference.model import SHIPPED
from wiltscout.inference.torchscript import Script
from wiltscout_models.networks.catalogue import build


@dataclass(frozen=True)
class Checkpoint:
    network: nn.Module
    card: ModelCard
    unfinished: dict[str, Any] | None = None  # what resuming needs

    def save(self, path: Path) -> None:
        saved = {"card": self.card.model_dump_json(), "weights": self.network.state_dict()}
        with replacing(path) as draft:
            torch.save(saved | {"unfinished": self.unfinished}, draft)

    @classmethod
    def load(cls, path: Path | str) -> "Checkpoint":
        """From a .pt file, the .onnx beside one, or the word `shipped`."""
        if str(path) == "shipped" or Path(path).resolve() == SHIPPED.resolve():
            return cls.traced(SHIPPED.with_suffix(".torchscript"))
        path = Path(path).with_suffix(".pt") if Path(path).suffix == ".onnx" else Path(path)
        if not path.is_file():
            raise InputError(f"There is no checkpoint {path}: give a .pt from `wiltscout train`.")
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            card = ModelCard.model_validate_json(saved["card"])
            network = build(card.network, card.size, len(card.labels))
            network.load_state_dict(saved["weights"])
        except Exception as error:  # torch raises half a dozen kinds
            raise InputError(f"{path} is not a checkpoint from `wiltscout train`.") from error
        return cls(network.eval(), card, saved.get("unfinished"))

    @classmethod
    def traced(cls, path: Path) -> "Checkpoint":
        """From a detector's TorchScript, which holds every weight. It is code: trust its maker."""
        module, card = Script.read(path)
        weights = module.network.state_dict()
        network = build(card.network, card.size, len(card.labels))
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
        return cls(network.eval(), card)

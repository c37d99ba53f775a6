"""TorchScript files. PyTorch 2.16 still runs them, but no longer names these calls in public."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from torch.jit._freeze import freeze
from torch.jit._serialization import load
from torch.jit._trace import trace

from wiltscout.inference.card import METADATA_KEY, ModelCard

__all__ = ["Script", "freeze", "trace"]


class Script(NamedTuple):
    module: Any
    card: ModelCard

    @classmethod
    def read(cls, path: Path) -> "Script":
        """Onto the CPU. The file is code: trust its maker."""
        extra = {METADATA_KEY: ""}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch deprecates TorchScript
            module = load(path, "cpu", extra)
        return cls(module, ModelCard.model_validate_json(extra[METADATA_KEY]))

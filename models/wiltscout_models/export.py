"""A trained network as the files that fly: ONNX, and TorchScript beside it."""

import copy
import io
import warnings
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from wiltscout.atomic import replacing
from wiltscout.inference.card import CANDIDATES, METADATA_KEY, ModelCard
from wiltscout.inference.model import INPUT, OUTPUT
from wiltscout.inference.torchscript import Script, trace
from wiltscout_models.networks.detector import BoxNetwork

OPSET = 17  # the newest that TensorRT 10.3 and 11 both take whole
SHARES = "shares"


class Candidates(nn.Module):
    """Pixels to the most confident candidates, so that little has to leave the GPU."""

    empty: Tensor

    def __init__(self, network: BoxNetwork) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("empty", torch.zeros(CANDIDATES, 6))

    def forward(self, pixels: Tensor) -> Tensor:
        # Empty rows give even the smallest picture enough to choose from.
        rows = torch.cat([self.network.candidates(pixels)[0], self.empty.float()])
        return rows[rows[:, 4].topk(CANDIDATES).indices][None]


def deployed(network: nn.Module) -> nn.Module:
    """What an exported file computes. For a segmenter, each pixel's chance of being a stand."""
    if isinstance(network, BoxNetwork):
        return Candidates(network).eval()
    return nn.Sequential(network, nn.Sigmoid()).eval()


def export(network: nn.Module, card: ModelCard, path: Path) -> None:
    """Write `path` (.onnx) and its .torchscript. Weights are stored as FP16, to halve them."""
    whole = deployed(copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format))  # type: ignore[call-overload]
    output = OUTPUT if card.task == "detect" else SHARES
    sides = {2: "height", 3: "width"}
    example, buffer = torch.zeros(1, 3, 96, 128), io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # PyTorch deprecates TorchScript, and with it the exporter that writes this opset.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            whole,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[output],
            dynamic_axes={INPUT: sides} | ({SHARES: sides} if output == SHARES else {}),
            opset_version=OPSET,
            dynamo=False,
        )
        traced = trace(whole, example, check_trace=False).half()
    model = onnx.load_from_string(buffer.getvalue())
    _store_weights_as_fp16(model.graph)
    _write(model, traced, card, path)


def replace_card(path: Path, card: ModelCard) -> None:
    """In the .onnx file and in the TorchScript beside it, which must agree."""
    script = path.with_suffix(".torchscript")
    traced = Script.read(script).module if script.exists() else None
    _write(onnx.load(path, "protobuf"), traced, card, path)


def _write(model: onnx.ModelProto, traced: nn.Module | None, card: ModelCard, path: Path) -> None:
    extra = {METADATA_KEY: card.model_dump_json()}
    onnx.helper.set_model_props(model, {p.key: p.value for p in model.metadata_props} | extra)
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
        if traced is not None:
            archive = traced.save_to_buffer(_extra_files=extra)  # type: ignore[operator]
            draft.with_suffix(".torchscript").write_bytes(_without_tracebacks(archive))


def _without_tracebacks(archive: bytes) -> bytes:
    """A trace's debugging records name the folders of the machine that made it."""
    clean = io.BytesIO()
    with ZipFile(io.BytesIO(archive)) as source, ZipFile(clean, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(entry.filename, source.read(entry))
    return clean.getvalue()


def _store_weights_as_fp16(graph: onnx.GraphProto) -> None:
    for weights in graph.initializer:
        if weights.data_type == onnx.TensorProto.FLOAT and len(weights.dims) == 4:
            name, stored = weights.name, f"{weights.name}.fp16"
            halved = numpy_helper.to_array(weights).astype(np.float16)
            weights.CopyFrom(numpy_helper.from_array(halved, stored))
            cast = onnx.helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)

"""The TorchScript engine, for an NVIDIA GPU without TensorRT."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from pydantic import ValidationError

from wiltscout.errors import DeviceError, InputError
from wiltscout.inference.gpu.engine import Gpu, Tensor, Tensors
from wiltscout.inference.gpu.sampling import sample
from wiltscout.inference.model import Model
from wiltscout.inference.torchscript import Script, freeze


def load_network(model: Model, device: str) -> Callable[..., torch.Tensor]:
    """From a frame and its tables to candidates, with the .torchscript beside the model."""
    path = model.path.with_suffix(".torchscript")
    remedy = "`wiltscout train` writes it beside the .onnx file"
    try:
        script = Script.read(path)
    except (ValueError, RuntimeError, ValidationError) as error:
        raise InputError(f"{path} is missing or damaged: {remedy}.") from error
    if script.card != model.card:
        raise InputError(f"{path} is not the same model as {model.path.name}: {remedy}.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch deprecates TorchScript
        network = freeze(script.module.eval())
    _move(network.graph, device)

    def run(*inputs: torch.Tensor) -> torch.Tensor:
        pixels = sample(*inputs)[None].to(torch.half, memory_format=torch.channels_last)
        # The optimiser would compile on a later call, which may be one that is being captured.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return network(pixels)

    return run


def _move(graph: Any, device: str) -> None:
    """A trace names the device that it was made on, so moving its weights is not enough.

    Scalars stay behind: sizes are worked out from them, and reading one back would stall the GPU.
    """
    for node in graph.findAllNodes("prim::Constant"):
        kind = node.output().type().kind()
        if kind == "DeviceObjType":
            node.s_("value", device)
        elif kind == "TensorType" and (dimensions := node.t("value").dim()):
            order = torch.channels_last if dimensions == 4 else torch.preserve_format
            node.t_("value", node.t("value").to(device, memory_format=order))
            node.output().inferTypeFrom(node.t("value"))


class TorchScriptEngine:
    def __init__(self, model: Model, gpu: Gpu) -> None:
        if not torch.cuda.is_available():
            raise DeviceError(
                f"PyTorch {torch.__version__} cannot use {gpu.name}: install a build with CUDA."
            )
        self._network = load_network(model, "cuda:0")
        torch.cuda.synchronize()
        self._stream = torch.cuda.ExternalStream(gpu.stream)

    def bind(self, tensors: Tensors) -> "_TorchBinding":
        return _TorchBinding(self._network, self._stream)

    def close(self) -> None:
        del self._network
        torch.cuda.empty_cache()


class _TorchBinding:
    def __init__(self, network: Callable[..., torch.Tensor], stream: Any) -> None:
        self._network = network
        self._stream = stream
        self._pool = torch.cuda.graph_pool_handle()  # graphs run one by one, so they can share

    def enqueue(self, tensors: Tensors) -> None:
        *inputs, output = map(_view, tensors)
        with torch.cuda.stream(self._stream):
            output.copy_(self._network(*inputs))

    def capture(self, tensors: Tensors) -> Callable[[], None]:
        *inputs, output = map(_view, tensors)
        graph = torch.cuda.CUDAGraph()
        stream = self._stream
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            output.copy_(self._network(*inputs))

        def replay() -> None:
            with torch.cuda.stream(stream):
                graph.replay()

        return replay

    def close(self) -> None:
        """Its graphs go with their replays."""


def _view(tensor: Tensor) -> torch.Tensor:
    interface = {"shape": tensor.shape, "typestr": tensor.dtype, "data": (tensor.address, False)}
    memory = SimpleNamespace(__cuda_array_interface__=interface | {"version": 2})
    return torch.as_tensor(memory, device="cuda:0")

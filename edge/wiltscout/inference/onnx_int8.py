"""INT8 in the ONNX graph itself, for ONNX Runtime and so for Arm CPUs; and the ranges it needs.

Each tensor is marked with its rounding, and ONNX Runtime then runs whole chains on integers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import dropwhile

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from wiltscout.inference.int8 import STEPS, rounded_weights, steps_over
from wiltscout.inference.model import INPUT, Ranges
from wiltscout.inference.onnx_graph import convolutions_feed, take_constants

ON_INTEGERS = {"Add", "Concat", "Conv", "MaxPool", "Mul", "Relu", "Resize", "Sigmoid", "Slice"}
SILU_FLOOR = -7.0  # a SiLU gives nothing below it, so no steps are spent there

Run = Callable[[np.ndarray], list[np.ndarray]]  # from a tile to each of a graph's outputs


def measure_ranges(
    onnx_graph: bytes, tiles: Iterable[np.ndarray], open_graph: Callable[[bytes], Run]
) -> Ranges:
    """The mean of each tile's extremes, so that one outlier does not coarsen every step."""
    whole = onnx.load_from_string(onnx_graph)
    take_constants(whole)
    nodes = list(whole.graph.node)
    # What prepares the picture stays exact: its values differ too much from picture to picture.
    network = dropwhile(lambda node: node.op_type != "Conv", nodes)
    names = {node.output[0] for node in network if node.op_type in ON_INTEGERS}
    names |= {node.input[0] for node in nodes if node.op_type == "Conv"}
    probed = sorted(names & convolutions_feed(nodes) - {INPUT})

    probe = onnx.load_from_string(onnx_graph)
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, probed))
    run = open_graph(probe.SerializeToString())
    extremes = defaultdict(list)
    for tile in tiles:
        for name, values in zip(probed, run(tile), strict=True):
            if values.ndim == 4 and values[0, 0].size > 1:  # a single pixel gains nothing
                extremes[name].append((values.min(), values.max()))
    means = {name: np.mean(each, 0, float).round(4).tolist() for name, each in extremes.items()}
    return {name: (low, high) for name, (low, high) in means.items()} | {INPUT: (0.0, 1.0)}


def int8_graph(onnx_graph: bytes, ranges: Ranges) -> bytes:
    """The graph as it was, if the ranges lack what its convolutions give, as 0.1.0's do."""
    whole = onnx.load_from_string(onnx_graph)
    constants = take_constants(whole)
    nodes = list(whole.graph.node)
    if not any(node.op_type == "Conv" and node.output[0] in ranges for node in nodes):
        return onnx_graph
    rewriting = _Rewriting(constants, ranges | _narrowed(nodes, ranges))
    for node in nodes:
        rewriting.add(node)
    graph = whole.graph
    used = {name for node in rewriting.nodes for name in node.input}
    weights = [numpy_helper.from_array(v, name) for name, v in constants.items() if name in used]
    pixels = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, [1, 3, "height", "width"])
    graph.CopyFrom(helper.make_graph(rewriting.nodes, graph.name, [pixels], graph.output, weights))
    return whole.SerializeToString()


def _narrowed(nodes: list[NodeProto], ranges: Ranges) -> Ranges:
    """The ranges around each sigmoid, which are known without measuring."""
    readers = defaultdict(set)
    for node in nodes:
        for name in node.input:
            readers[name].add(node.op_type)
    narrowed = {}
    for node in nodes:
        if node.op_type == "Sigmoid" and node.output[0] in ranges:
            narrowed[node.output[0]] = (0.0, 1.0)
            if (source := node.input[0]) in ranges and readers[source] <= {"Sigmoid", "Mul"}:
                narrowed[source] = (max(ranges[source][0], SILU_FLOOR), ranges[source][1])
    return narrowed


class _Rewriting:
    def __init__(self, constants: dict[str, np.ndarray], ranges: Ranges) -> None:
        self.nodes: list[NodeProto] = []
        self._constants = constants
        self._ranges = ranges
        self._round(INPUT)

    def add(self, node: NodeProto) -> None:
        if node.op_type == "Conv" and {node.input[0], node.output[0]} <= self._ranges.keys():
            self._round_weights(node)
        node.input[:] = [f"{name}/rounded" if name in self._ranges else name for name in node.input]
        self.nodes.append(node)
        if node.output[0] in self._ranges:
            self._round(node.output[0])

    def _round(self, name: str) -> None:
        low, step = steps_over(*self._ranges[name])
        zero = np.array(min(round(-low / step), STEPS), np.uint8)
        scaling = self._scaling(name, np.array(step), zero)
        self.nodes += [
            helper.make_node("QuantizeLinear", [name, *scaling], [f"{name}/whole"]),
            helper.make_node("DequantizeLinear", [f"{name}/whole", *scaling], [f"{name}/rounded"]),
        ]

    def _round_weights(self, node: NodeProto) -> None:
        weights, scale = rounded_weights(self._constants[node.input[1]])
        node.input[1] = self._restored(f"{node.output[0]}/weights", weights, scale.ravel())
        if len(node.input) > 2:
            scale = scale.ravel() * self._constants[f"{node.input[0]}/step"]
            bias = (self._constants[node.input[2]] / scale).round().clip(-(2**30), 2**30)
            node.input[2] = self._restored(f"{node.output[0]}/bias", bias.astype(np.int32), scale)

    def _restored(self, name: str, whole: np.ndarray, scale: np.ndarray) -> str:
        self._constants[f"{name}/whole"] = whole
        inputs = [f"{name}/whole", *self._scaling(name, scale, np.zeros(len(scale), whole.dtype))]
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
        return name

    def _scaling(self, name: str, step: np.ndarray, zero: np.ndarray) -> list[str]:
        self._constants[f"{name}/step"] = step.astype(np.float32)
        self._constants[f"{name}/zero"] = zero
        return [f"{name}/step", f"{name}/zero"]

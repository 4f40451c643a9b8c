"""Rewrites models so that an oracle avoids approximations that are coarser than the check."""

from collections.abc import Collection
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# What LiteRT computes in int16 with coarse tables, or not at all, and with 16-bit multipliers.
COARSE = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "EXP", "LOG", "RSQRT", "GELU"}
COARSE |= {"RESIZE_BILINEAR", "SQUARED_DIFFERENCE"}
ROUGH = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
TYPES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return str(OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)])


def in_float(model: Any, operator: Any) -> list[Any]:
    """Operators that do the work of a quantised one in float32, and round its result once."""
    tensors, codes = model.subgraphs[0].tensors, model.operatorCodes
    added: dict[str, list[Any]] = {"DEQUANTIZE": [], "QUANTIZE": []}

    def convert(name: str, source: int, target: int) -> None:
        codes.append(schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, name)))
        added[name].append(schema.OperatorT(len(codes) - 1, [source], [target]))

    def replace(index: int, is_input: bool) -> int:
        old, q = tensors[index], tensors[index].quantization
        if index < 0 or not q or q.scale is None:
            return index
        tensors.append(schema.TensorT(old.shape))
        new, data = len(tensors) - 1, model.buffers[old.buffer].data
        if data is None:
            convert(*(("DEQUANTIZE", index, new) if is_input else ("QUANTIZE", new, index)))
            return new
        values = np.frombuffer(data, TYPES[old.type].lower()).reshape(old.shape)
        along = [-1 if axis == q.quantizedDimension else 1 for axis in range(values.ndim)]
        real = (values - q.zeroPoint.reshape(along)) * q.scale.reshape(along)
        tensors[new].buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(real.astype(np.float32).ravel().view(np.uint8)))
        return new

    operator.inputs = [replace(index, True) for index in operator.inputs]
    operator.outputs = [replace(index, False) for index in operator.outputs]
    return [*added["DEQUANTIZE"], operator, *added["QUANTIZE"]]


def for_litert(content: bytes, exact: Collection[str] = ()) -> bytes:
    """The model with the `exact` operators in float wherever they give int16, and with no bias that
    names an axis it lacks, which LiteRT refuses."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    for tensor in graph.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    operators, graph.operators = graph.operators, []
    for operator in operators:
        moves = (
            operator_name(model, operator) in exact
            and TYPES[graph.tensors[operator.outputs[0]].type] == "INT16"
        )
        graph.operators += in_float(model, operator) if moves else [operator]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def drop_final_sigmoids(graph: Any) -> list[bool]:
    """Makes an ONNX graph give the input of each Sigmoid that only makes an output, and says which
    outputs those are. ONNX Runtime's is right to 6e-8, which leaves small scores few digits."""
    unread = {output.name for output in graph.output}
    unread -= {name for node in graph.node for name in node.input}
    final = [node for node in graph.node if node.op_type == "Sigmoid" and node.output[0] in unread]
    for node in final:
        node.op_type = "Identity"
    return [any(node.output[0] == output.name for node in final) for output in graph.output]


def unfuse_softmaxes(graph: Any) -> bool:
    """Spells each Softmax of an ONNX graph as Exp of LogSoftmax, and says if there was one. Between
    quantisers ONNX Runtime would run a kernel that does not round to the nearest step."""
    places = [i for i, node in enumerate(graph.node) if node.op_type == "Softmax"]
    for i in reversed(places):
        node = graph.node[i]
        logarithms = f"{node.output[0]}/log"
        graph.node.insert(i + 1, type(node)(op_type="Exp", input=[logarithms], output=node.output))
        node.op_type, node.output[0] = "LogSoftmax", logarithms
    return bool(places)

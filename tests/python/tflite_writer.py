"""Writes small TFLite models, and runs them in LiteRT.

x = fed(np.ones((2, 3), "int8"), (0.5, 0))
graph = one_operator("SOFTMAX", [x], result("int8", (1 / 256, -128)), options("Softmax", beta=1))
[y] = run_litert(write(graph), graph.arrays)
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

REFERENCE = OpResolverType.BUILTIN_REF
BUILTIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO


@dataclass(eq=False)
class Tensor:
    """`quantization` is (scales, zero points), (scales, zero points, axis), or a tensor of scales
    and a block size. `fields` are set on the schema's tensor as they are."""

    role: str
    type: str
    shape: tuple
    quantization: tuple | None = None
    array: np.ndarray | None = None
    fields: dict = field(default_factory=dict)


def _holding(role, values, quantization, type, fields):
    array = np.asarray(values, order="C")
    if not isinstance(values, np.ndarray | np.generic):
        array = array.astype("float32" if array.dtype.kind == "f" and array.size else "int32")
    return Tensor(role, type or array.dtype.name, array.shape, quantization, array, fields)


def fed(values, quantization=None, **fields):
    """An input of the model, and the array to feed it. Python's numbers take 32 bits."""
    return _holding("input", values, quantization, None, fields)


def constant(values, quantization=None, type=None, **fields):
    """With type "int4" or "int2", the values are packed."""
    return _holding("constant", values, quantization, type, fields)


def result(type="float32", quantization=None, shape=(), **fields):
    """An operator's output or intermediate. LiteRT works out the shape of most."""
    return Tensor("result", type, tuple(shape), quantization, None, fields)


def state(shape, type="float32", quantization=None):
    return result(type, quantization, shape, isVariable=True)


def options(table, **fields):
    """options("Conv2D", strideW=2) is the schema's Conv2DOptions."""
    return getattr(schema, f"{table}OptionsT")(**fields)


@dataclass
class Operator:
    """`name` is a builtin's, or a custom operator's with bytes for options. An input that is no
    Tensor becomes a constant, and None leaves it out."""

    name: str
    inputs: list
    outputs: list
    options: object = None
    intermediates: tuple = ()

    def __post_init__(self):
        self.inputs = [t if isinstance(t, Tensor | None) else constant(t) for t in self.inputs]
        self.outputs = [self.outputs] if isinstance(self.outputs, Tensor) else list(self.outputs)


@dataclass
class Graph:
    """By default the inputs are the fed tensors in order of use, and the outputs are the last
    operator's. The graphs in `called` are numbered from 1."""

    operators: list
    inputs: list | None = None
    outputs: list | None = None
    called: tuple = ()
    signature: str | None = None

    def __post_init__(self):
        used = dict.fromkeys(t for op in self.operators for t in op.inputs if t)
        if self.inputs is None:
            self.inputs = [t for t in used if t.role == "input"]
        if self.outputs is None:
            self.outputs = self.operators[-1].outputs

    @property
    def arrays(self):
        return [t.array for t in self.inputs]


def one_operator(name, inputs, outputs, options=None, intermediates=(), called=()):
    return Graph([Operator(name, inputs, outputs, options, intermediates)], called=called)


def _stored_bytes(tensor):
    bits = {"int4": 4, "uint4": 4, "int2": 2}.get(tensor.type)
    if not bits:
        return np.frombuffer(tensor.array.tobytes(), np.uint8)
    unpacked = np.unpackbits(tensor.array.astype(np.uint8).reshape(-1, 1), 1, bits, "little")
    return np.packbits(unpacked, bitorder="little")


def _quantization(scales, zero_points=0, axis=0):
    scales = np.ravel(scales).astype(np.float32)
    zero_points = np.resize(zero_points, scales.size).astype(np.int64)
    return schema.QuantizationParametersT(
        scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )


class _SubgraphWriter:
    def __init__(self, model, graph):
        self.model, self.indices = model, {}
        self.subgraph = schema.SubGraphT(tensors=[])
        self.subgraph.inputs = self.tensors(graph.inputs)
        self.subgraph.operators = [self.operator(op) for op in graph.operators]
        self.subgraph.outputs = self.tensors(graph.outputs)

    def tensors(self, tensors):
        return [self.tensor(t) if t else -1 for t in tensors]

    def tensor(self, tensor):
        if tensor in self.indices:
            return self.indices[tensor]
        index = self.indices[tensor] = len(self.indices)
        type = getattr(schema.TensorType, tensor.type.upper())
        written = schema.TensorT(list(tensor.shape), type, name=f"t{index}")
        self.subgraph.tensors.append(written)
        if tensor.role == "constant":
            written.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(_stored_bytes(tensor)))
        if tensor.quantization and isinstance(tensor.quantization[0], Tensor):
            scales, block = tensor.quantization
            written.quantization = schema.QuantizationParametersT(
                detailsType=schema.QuantizationDetails.BlockwiseQuantization,
                details=schema.BlockwiseQuantizationT(self.tensor(scales), -1, block),
            )
        elif tensor.quantization:
            written.quantization = _quantization(*tensor.quantization)
        vars(written).update(tensor.fields)
        return index

    def operator(self, op):
        code = getattr(schema.BuiltinOperator, op.name, schema.BuiltinOperator.CUSTOM)
        is_custom = code == schema.BuiltinOperator.CUSTOM
        codes = self.model.operatorCodes
        version = 2 if op.name == "BROADCAST_TO" else 1  # the oldest that LiteRT has
        written = schema.OperatorT(len(codes), self.tensors(op.inputs), self.tensors(op.outputs))
        codes.append(
            schema.OperatorCodeT(min(code, 127), op.name if is_custom else None, version, code)
        )
        written.intermediates = self.tensors(op.intermediates) or None
        table = type(op.options).__name__.removesuffix("T")
        if is_custom:
            written.customOptions = list(op.options or b"")
        elif hasattr(schema.BuiltinOptions, table):
            written.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            written.builtinOptions = op.options
        elif op.options:
            written.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
            written.builtinOptions2 = op.options
        return written


def _aliases(prefix, indices):
    return [schema.TensorMapT(f"{prefix}{i}", index) for i, index in enumerate(indices)]


def to_schema(graph):
    """The model as the schema's objects, for a test to edit before `pack`."""
    model = schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[])
    for index, each in enumerate((graph, *graph.called)):
        subgraph = _SubgraphWriter(model, each).subgraph
        model.subgraphs.append(subgraph)
        if each.signature:
            ports = _aliases("in", subgraph.inputs), _aliases("out", subgraph.outputs)
            model.signatureDefs.append(schema.SignatureDefT(*ports, each.signature, index))
    return model


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(graph):
    return pack(to_schema(graph))


class LiteRT(Interpreter):
    """An interpreter for a model's bytes, which runs on arrays and keeps its state."""

    def __init__(self, model, kernels=REFERENCE, threads=1, **more):
        super().__init__(
            model_content=model, experimental_op_resolver_type=kernels, num_threads=threads, **more
        )
        self.allocate_tensors()

    def run(self, *arrays):
        ports = self.get_input_details()
        for port, array in zip(ports, arrays, strict=True):
            if tuple(port["shape"]) != array.shape:
                self.resize_tensor_input(port["index"], array.shape)
        self.allocate_tensors()
        for port, array in zip(ports, arrays, strict=True):
            self.set_tensor(port["index"], array)
        self.invoke()
        return [self._output(port) for port in self.get_output_details()]

    def _output(self, port):
        if 0 in port["shape"]:  # LiteRT does not hand out empty tensors
            return np.empty(port["shape"], port["dtype"])
        return np.asarray(self.get_tensor(port["index"]))


def run_litert(model, arrays, kernels=REFERENCE):
    return LiteRT(model, kernels).run(*arrays)

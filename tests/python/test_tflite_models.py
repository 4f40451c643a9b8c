"""Real TFLite models against LiteRT: whole, and integer ones layer by layer."""

import contextlib
import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from bench.match import Oracle, output_steps

import ulna
from support import BACKENDS, MODELS, assert_same, model_inputs, model_names
from tflite_writer import BUILTIN, REFERENCE, XNNPACK, LiteRT, pack

NAMES = model_names("*.tflite")
QUANTISED = [name for name in NAMES if not name.endswith(("f32.tflite", "f16.tflite"))]
# What LiteRT computes in int16 with coarse tables, or not at all, and with 16-bit multipliers.
COARSE = {"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "EXP", "LOG", "RSQRT", "GELU"}
COARSE |= {"RESIZE_BILINEAR", "SQUARED_DIFFERENCE"}
ROUGH = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
TYPES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


@functools.cache
def parsed(name):
    return schema.ModelT.InitFromPackedBuf((MODELS / name).read_bytes())


def in_float(model, operator):
    """Operators that do the work of a quantised one in float32, and round its result once."""
    tensors, codes, added = model.subgraphs[0].tensors, model.operatorCodes, {}

    def convert(name, source, target):
        codes.append(schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, name)))
        added.setdefault(name, []).append(schema.OperatorT(len(codes) - 1, [source], [target]))

    def replace(index, is_input):
        old, q = tensors[index], tensors[index].quantization
        if index < 0 or not q or q.scale is None:
            return index
        tensors.append(schema.TensorT(old.shape))
        new, data = len(tensors) - 1, model.buffers[old.buffer].data
        if data is None:
            convert(*(("DEQUANTIZE", index, new) if is_input else ("QUANTIZE", new, index)))
        else:
            values = np.frombuffer(data, TYPES[old.type].lower()).reshape(old.shape)
            real = ulna.Quantization(q.scale, q.zeroPoint, q.quantizedDimension).dequantize(values)
            tensors[new].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(real.ravel().view(np.uint8)))
        return new

    operator.inputs = [replace(index, True) for index in operator.inputs]
    operator.outputs = [replace(index, False) for index in operator.outputs]
    return [*added.get("DEQUANTIZE", []), operator, *added.get("QUANTIZE", [])]


def for_litert(name, exact=()):
    """The model with the `exact` operators in float wherever they give int16, and with no bias that
    names an axis it lacks, which LiteRT refuses."""
    if name not in QUANTISED:
        return (MODELS / name).read_bytes()
    model = parsed.__wrapped__(name)
    graph = model.subgraphs[0]
    for tensor in graph.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    operators, graph.operators = graph.operators, []
    for op in operators:
        moves = (
            operator_name(model, op) in exact
            and TYPES[graph.tensors[op.outputs[0]].type] == "INT16"
        )
        graph.operators += in_float(model, op) if moves else [op]
    return pack(model)


def operator_name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]


def is_integer(model):
    """Whether it computes nothing in float but its inputs' and outputs' conversions."""
    graph = model.subgraphs[0]
    return all(
        operator_name(model, op) in ("QUANTIZE", "DEQUANTIZE")
        or all(TYPES[graph.tensors[i].type] != "FLOAT32" for i in op.outputs)
        for op in graph.operators
    )


def has_state(model):
    graph = model.subgraphs[0]
    names = {operator_name(model, operator) for operator in graph.operators}
    return "VAR_HANDLE" in names or any(tensor.isVariable for tensor in graph.tensors)


def oracle_for(name, runs):
    """LiteRT's paths all share its 16-bit approximations, so a 16x8 model gets a path without."""
    model, quantised = for_litert(name), name in QUANTISED
    ways = [(model, kernels) for kernels in (XNNPACK, BUILTIN, REFERENCE)[: 3 if quantised else 1]]
    if "16x8" in name:
        ways += [(for_litert(name, exact), BUILTIN) for exact in (COARSE, COARSE | ROUGH)]
    paths = []
    for way in ways:
        with contextlib.suppress(RuntimeError):
            litert = LiteRT(*way)
            paths.append([litert.run(*run) for run in runs])
    return Oracle(paths, quantised, output_steps(Interpreter(model_content=model)))


@pytest.mark.parametrize("name", NAMES)
def test_whole_model(models, name):
    model, stateful = ulna.load(models / name), has_state(parsed(name))
    is_small = (models / name).stat().st_size < 250_000
    count = 50 if stateful else 1 if name not in QUANTISED else 10 if is_small else 3
    runs = [model_inputs(models / name, model.inputs, seed) for seed in range(count)]
    oracle, results = oracle_for(name, runs), [model.run(*run) for run in runs]
    assert not oracle.mismatches(results)

    plain = ulna.load(models / name, backends=BACKENDS[0])
    plain_results = [plain.run(*run) for run in runs[: count if stateful else 1]]
    assert not oracle.mismatches(plain_results)
    if is_integer(parsed(name)):
        for ours, reference in zip(results, plain_results, strict=False):
            assert_same(ours, reference, 0)


@pytest.mark.parametrize("name", [name for name in QUANTISED if "hybrid" not in name])
def test_layer_by_layer(models, name):
    network, model = ulna.Network.load(models / name), parsed(name)
    graph, arrays = model.subgraphs[0], model_inputs(models / name, ulna.load(models / name).inputs)
    litert = LiteRT(for_litert(name, COARSE), REFERENCE, experimental_preserve_all_tensors=True)
    litert.run(*arrays)
    made = {i for op in graph.operators if len(op.outputs) for i in op.outputs.tolist()}
    far, whole_is_exact = {}, is_integer(model)
    for position, operator in enumerate(graph.operators):
        kind = operator_name(model, operator)
        outputs = [i for i in operator.outputs if network.tensor(i).quantization]
        if not outputs or kind in ("READ_VARIABLE", "WHILE"):
            continue
        inputs = {
            i for i in operator.inputs.tolist() if i in made and network.tensor(i).data is None
        }
        network.inputs, network.outputs = [*graph.inputs, *inputs], outputs
        given = [*arrays, *map(litert.get_tensor, inputs)]
        results = network.build().run(*given)
        # The backends are compared on the whole of an integer model, and here on the others.
        if not whole_is_exact and all(network.tensor(i).quantization for i in inputs):
            assert_same(network.build(backends=BACKENDS[0]).run(*given), results)
        for i, actual in zip(outputs, results, strict=True):
            steps = np.abs(actual.astype(np.int64) - litert.get_tensor(i)).max()
            if steps > 1:
                far[position, kind] = int(steps)
    assert not far


def test_every_signature(models):
    path = models / "lyra_quantizer_f32.tflite"
    if not path.exists():
        pytest.skip("no model with two signatures")
    model, litert = ulna.load(path), LiteRT(path.read_bytes(), BUILTIN)
    assert {s.name for s in model.signatures} == set(litert.get_signature_list())
    for signature in model.signatures:
        arrays = model_inputs(path, signature.inputs)
        named = {port.alias: array for port, array in zip(signature.inputs, arrays, strict=True)}
        expected = litert.get_signature_runner(signature.name)(**named)
        actual = model.run(named, signature=signature.name)
        assert_same(actual, [expected[port.alias] for port in signature.outputs])


def test_metadata(models):
    path = models / "mobilenet_v1_025_224_f32.tflite"
    if not path.exists():
        pytest.skip("no model with metadata")
    model = ulna.load(path)
    assert model.inputs[0].scaling == ((127.5,) * 3, (127.5,) * 3)
    assert model.outputs[0].labels[:2] == ["background", "tench"]
    assert len(model.outputs[0].labels) == 1001

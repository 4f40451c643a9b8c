"""Real TFLite models against LiteRT: whole, and integer ones layer by layer."""

import contextlib
import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from support import BACKENDS, MODELS, assert_same, model_inputs, model_names, relative_rms
from tflite_writer import BUILTIN, REFERENCE, XNNPACK, LiteRT, pack

NAMES = model_names("*.tflite")
QUANTISED = [name for name in NAMES if not name.endswith(("f32.tflite", "f16.tflite"))]
APPROXIMATED = {"SOFTMAX", "LOGISTIC", "TANH", "EXP", "LOG", "RSQRT", "GELU", "RESIZE_BILINEAR"}
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


@functools.cache
def parsed(name):
    return schema.ModelT.InitFromPackedBuf((MODELS / name).read_bytes())


def in_float(model, operator):
    """Three operators that do the work of one with a quantised input and output."""
    tensors, codes = model.subgraphs[0].tensors, model.operatorCodes
    x, y, code = len(tensors), len(tensors) + 1, len(codes)
    tensors += [schema.TensorT(tensors[i].shape) for i in (operator.inputs[0], operator.outputs[0])]
    ends = schema.BuiltinOperator.DEQUANTIZE, schema.BuiltinOperator.QUANTIZE
    codes += [schema.OperatorCodeT(builtinCode=end) for end in ends]
    before = schema.OperatorT(code, operator.inputs[:1], [x])
    after = schema.OperatorT(code + 1, [y], operator.outputs)
    operator.inputs, operator.outputs = [x, *operator.inputs[1:]], [y]
    return [before, operator, after]


@functools.cache
def for_litert(name):
    """The file, but for two things. LiteRT refuses a bias that names an axis it lacks. And it
    approximates some 16-bit operators to tens of steps, so it runs those in float."""
    if name not in QUANTISED:
        return (MODELS / name).read_bytes()
    model = parsed.__wrapped__(name)
    graph = model.subgraphs[0]
    for tensor in graph.tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    operators, graph.operators = graph.operators, []
    for op in operators:
        is_coarse = operator_name(model, op) in APPROXIMATED and (
            graph.tensors[op.inputs[0]].type == schema.TensorType.INT16
        )
        graph.operators += in_float(model, op) if is_coarse else [op]
    return pack(model)


def operator_name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]


def has_state(model):
    graph = model.subgraphs[0]
    names = {operator_name(model, operator) for operator in graph.operators}
    return "VAR_HANDLE" in names or any(tensor.isVariable for tensor in graph.tensors)


def by_output(model, runs):
    """For each output, its values in all runs."""
    return [np.stack(values) for values in zip(*(model.run(*run) for run in runs), strict=True)]


def litert_paths(name, runs, kernels):
    """The results of each set of kernels that can run the model."""
    paths = []
    for each in kernels:
        with contextlib.suppress(RuntimeError):
            paths.append(by_output(LiteRT(for_litert(name), each), runs))
    assert paths
    return paths


def rms(a, b):
    return np.sqrt(np.mean(np.square(a.astype(np.float64) - b)))


@pytest.mark.parametrize("name", NAMES)
def test_whole_model(models, name):
    model, quantised = ulna.load(models / name), name in QUANTISED
    count = 50 if has_state(parsed(name)) else 4 if quantised else 1
    runs = [model_inputs(models / name, model.inputs, seed) for seed in range(count)]
    outputs = by_output(model, runs)
    paths = litert_paths(name, runs, [XNNPACK, BUILTIN, REFERENCE] if quantised else [XNNPACK])
    for i, actual in enumerate(outputs):
        theirs = [path[i] for path in paths]
        assert (actual.dtype, actual.shape) == (theirs[0].dtype, theirs[0].shape)
        if relative_rms(actual, theirs[0]) >= 1e-4:
            assert quantised
            gap = max(rms(a, b) for a in theirs for b in theirs)
            step = output_step(parsed(name), i)
            assert min(rms(actual, each) for each in theirs) <= max(1.5 * gap, step)

    runs = runs if count == 50 else runs[:1]
    plain = by_output(ulna.load(models / name, backends=BACKENDS[0]), runs)
    if not quantised:
        assert_same(plain, paths[0], 1e-4)
    elif name.endswith(("i8.tflite", "u8.tflite", "16x8.tflite")):
        assert_same([output[: len(runs)] for output in outputs], plain, 1e-5)


def output_step(model, index):
    """One step of an output, which may be dequantised just before it leaves the model."""
    graph = model.subgraphs[0]
    tensor = graph.outputs[index]
    for operator in graph.operators:
        if operator_name(model, operator) == "DEQUANTIZE" and operator.outputs[0] == tensor:
            return graph.tensors[operator.inputs[0]].quantization.scale[0]
    return int(graph.tensors[tensor].type != schema.TensorType.FLOAT32)


@pytest.mark.parametrize("name", [name for name in QUANTISED if "hybrid" not in name])
def test_layer_by_layer(models, name):
    network, model = ulna.Network.load(models / name), parsed(name)
    graph, arrays = model.subgraphs[0], model_inputs(models / name, ulna.load(models / name).inputs)
    litert = LiteRT(for_litert(name), REFERENCE, experimental_preserve_all_tensors=True)
    litert.run(*arrays)
    made = {i for op in graph.operators if len(op.outputs) for i in op.outputs.tolist()}
    far = {}
    for position, operator in enumerate(graph.operators):
        kind = operator_name(model, operator)
        outputs = [i for i in operator.outputs if network.tensor(i).quantization]
        if not outputs or kind in ("READ_VARIABLE", "WHILE"):
            continue
        inputs = {i for i in operator.inputs.tolist() if i in made and network.tensor(i).data is None}
        network.inputs, network.outputs = [*graph.inputs, *inputs], outputs
        given = [*arrays, *map(litert.get_tensor, inputs)]
        for i, actual in zip(outputs, network.build().run(*given), strict=True):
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

"""Real TFLite models against LiteRT: whole, and integer ones layer by layer."""

import contextlib
import functools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import ulna
from bench.match import Oracle, output_steps
from bench.rewrite import COARSE, ROUGH, TYPES, for_litert, operator_name
from support import BACKENDS, MODELS, assert_same, model_inputs, model_names
from tflite_writer import BUILTIN, REFERENCE, XNNPACK, LiteRT

NAMES = model_names("*.tflite")
QUANTISED = [name for name in NAMES if not name.endswith(("f32.tflite", "f16.tflite"))]


@functools.cache
def parsed(name):
    return schema.ModelT.InitFromPackedBuf((MODELS / name).read_bytes())


def oracle_model(name, exact=()):
    content = (MODELS / name).read_bytes()
    return for_litert(content, exact) if name in QUANTISED else content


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
    model, quantised = oracle_model(name), name in QUANTISED
    ways = [(model, kernels) for kernels in (XNNPACK, BUILTIN, REFERENCE)[: 3 if quantised else 1]]
    if "16x8" in name:
        ways += [(oracle_model(name, exact), BUILTIN) for exact in (COARSE, COARSE | ROUGH)]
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


def test_a_16_bit_softmax_is_nearer_to_float64_than_litert_s(models):
    name = "kws_ds_cnn_16x8.tflite"
    if name not in NAMES:
        pytest.skip("no 16x8 classifier")
    softmax = parsed(name).subgraphs[0].operators[-1]
    network = ulna.Network.load(models / name)
    network.outputs = [softmax.inputs[0], softmax.outputs[0]]
    model = network.build()
    litert = LiteRT((models / name).read_bytes(), REFERENCE, experimental_preserve_all_tensors=True)

    def error(logits, shares):
        weights = np.exp(model.outputs[0].dequantize(logits).astype(float))
        return np.abs(weights / weights.sum() * 32768 - shares).max()

    for seed in range(5):
        arrays = model_inputs(models / name, model.inputs, seed)
        (logits, shares), [theirs] = model.run(*arrays), litert.run(*arrays)
        their_logits = litert.get_tensor(softmax.inputs[0])
        assert error(logits, shares) <= 1 < error(their_logits, theirs)


def svdf_output(litert, operator):
    """LiteRT's output, but saturated where its 32-bit sum has wrapped around."""
    weights, bias, history = (litert.get_tensor(i).astype(np.int64) for i in operator.inputs[2:])
    sums = (history.reshape(-1, *weights.shape) * weights).reshape(len(history), len(bias), -1)
    sums = sums.sum(-1) + bias
    output = litert.get_tensor(operator.outputs[0])
    return np.where(sums == sums.astype(np.int32), output, np.clip(sums, -128, 127))


@pytest.mark.parametrize("name", [name for name in QUANTISED if "hybrid" not in name])
def test_layer_by_layer(models, name):
    network, model = ulna.Network.load(models / name), parsed(name)
    graph, arrays = model.subgraphs[0], model_inputs(models / name, ulna.load(models / name).inputs)
    litert = LiteRT(oracle_model(name, COARSE), REFERENCE, experimental_preserve_all_tensors=True)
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
            expected = svdf_output(litert, operator) if kind == "SVDF" else litert.get_tensor(i)
            steps = np.abs(actual.astype(np.int64) - expected).max()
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

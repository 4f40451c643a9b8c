"""Small ONNX models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ulna
from bench.engines import Job, OnnxRuntime
from support import assert_same, random_array


def floats(*shape):
    """Random values that follow from the shape."""
    return random_array(np.random.default_rng([*shape, 1]), shape)


def code(scale, zero_point, dtype="uint8"):
    return np.asarray(scale, np.float32), np.asarray(zero_point, dtype)


def parse(text, opset=21, **constants):
    """A model from its graph and any functions, with `constants` as initialisers."""
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def single(operator, inputs, version=21, /, *, outputs=1, variable=1, sized=True, **attributes):
    """A model of one node, and its run-time inputs: the first `variable`, or those at a list of
    positions. None leaves one out. Unless they are `sized`, only lists have fixed shapes."""
    domain, _, name = operator.rpartition(".")
    arrays = {f"x{i}": np.asarray(array) for i, array in enumerate(inputs) if array is not None}
    names = [f"x{i}" if f"x{i}" in arrays else "" for i in range(len(inputs))]
    positions = range(variable) if isinstance(variable, int) else variable
    fed = {names[i]: arrays.pop(names[i]) for i in positions if names[i]}
    results = [f"y{i}" for i in range(outputs)]
    model = parse("g () => () {}", version, **arrays)
    model.graph.node.append(helper.make_node(name, names, results, domain=domain, **attributes))
    model.graph.output.extend(onnx.ValueInfoProto(name=result) for result in results)
    for key, array in fed.items():
        shape = array.shape if sized or array.ndim < 2 else [None] * array.ndim
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(key, kind, shape))
    return model, *fed.values()


def load(model, **options):
    threads = None if "runtime" in options else 1
    return ulna.load(model.SerializeToString(), threads=threads, **options)


def layers(model, **options):
    return [layer.type for layer in load(model, **options).network().layers]


def peer(model, *inputs):
    return OnnxRuntime(Job(content=model.SerializeToString()), exact=True).run(*inputs)


def by_specification(model, *inputs):
    """The outputs of the onnx package's own evaluator."""
    evaluator = ReferenceEvaluator(model)
    return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


def check(model, *inputs, tolerance=1e-5, steps=0):
    """Ulna agrees with ONNX Runtime, as it is given and optimised. Integers may be `steps` off."""
    expected = peer(model, *inputs)
    for options in {"backends": "CpuRef", "optimize": False}, {}:
        actual = list(load(model, **options).run(*inputs))
        for i, (a, e) in enumerate(zip(actual, expected, strict=True)):
            if steps and (a.dtype, a.shape) == (e.dtype, e.shape) and e.dtype.kind in "iu":
                actual[i] = np.where(np.abs(a.astype(int) - e) <= steps, e, a)
        assert_same(actual, expected, tolerance)

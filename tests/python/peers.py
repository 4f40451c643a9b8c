"""Single operators, run in Ulna and in the runtime that defines them."""

from onnx.reference import ReferenceEvaluator

import ulna
from onnx_writer import peer, single
from support import BACKENDS, assert_same
from tflite_writer import run_litert, write


def assert_gives(model, arrays, expected, tolerance=1e-5):
    for backends in BACKENDS:
        loaded = ulna.load(model, backends=backends, optimize=backends != "CpuRef")
        assert_same(loaded.run(*arrays), expected, tolerance)


def check_onnx(name, inputs, by_specification=False, opset=22, **attributes):
    """Compares with ONNX Runtime or with the specification's own code."""
    model, *arrays = single(name, inputs, opset, variable=len(inputs), sized=False, **attributes)
    if by_specification:
        evaluator = ReferenceEvaluator(model)
        expected = evaluator.run(None, dict(zip(evaluator.input_names, arrays, strict=True)))
    else:
        expected = peer(model, *arrays)
    assert_gives(model.SerializeToString(), arrays, expected)


def check_tflite(graph):
    model = write(graph)
    assert_gives(model, graph.arrays, run_litert(model, graph.arrays))

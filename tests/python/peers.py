"""Single operators, run in Ulna and in the runtime that defines them."""

import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

import ulna
from support import BACKENDS, assert_same
from tflite_writer import run_litert, write


def onnx_operator(name, inputs, opset=22, **attributes):
    """A model whose inputs have open sizes, and what to feed it. None leaves an input out."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    feeds = {key: np.asarray(array) for key, array in zip(names, inputs, strict=True) if key}
    ports = [
        helper.make_tensor_value_info(
            key,
            helper.np_dtype_to_tensor_dtype(a.dtype),
            [None] * a.ndim if a.ndim > 1 else a.shape,
        )
        for key, a in feeds.items()
    ]
    node = helper.make_node(name, names, ["y"], **attributes)
    graph = helper.make_graph([node], name, ports, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_gives(model, arrays, expected, tolerance=1e-5):
    for backends in BACKENDS:
        loaded = ulna.load(model, backends=backends, optimize=backends != "CpuRef")
        assert_same(loaded.run(*arrays), expected, tolerance)


def check_onnx(name, inputs, by_specification=False, **attributes):
    """Compares with ONNX Runtime or with the specification's own code."""
    model, feeds = onnx_operator(name, inputs, **attributes)
    if by_specification:
        peer = ReferenceEvaluator(model)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert_gives(model.SerializeToString(), feeds.values(), peer.run(None, feeds))


def check_tflite(graph):
    model = write(graph)
    assert_gives(model, graph.arrays, run_litert(model, graph.arrays))

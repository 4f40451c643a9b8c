"""Each test is a program for LiteRT's CompiledModel, and runs both on it and on Ulna's."""

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert

import ulna.compiled_model
from support import MODELS, SHAPES, assert_equal, assert_same, model_inputs, model_names
from tflite_writer import fed, one_operator, result, write

MODULES = litert, ulna.compiled_model
NAMES = ["hello_world", "lyra", "face_detect", "ssd_mobilenet_v1"]
PATHS = [SHAPES, *(MODELS / name for start in NAMES for name in model_names(f"{start}*"))]
X = np.float32([[1, -2, 3]])
OPEN = {"shapeSignature": [-1, 3]}
NEGATE = write(one_operator("NEG", [fed(X, **OPEN)], result(shape=X.shape, **OPEN)))


@pytest.fixture(params=MODULES, ids=["litert", "ulna"])
def module(request):
    return request.param


def described(model):
    facts = [model.get_signature_list(), model.get_signature_index("absent")]
    for i in range(model.get_num_signatures()):
        key = model.get_signature_by_index(i)["key"]
        facts += [model.get_signature_by_index(i), model.get_signature_index(key)]
        facts += [model.get_input_tensor_details(key), model.get_input_buffer_requirements(0, i)]
        facts += [buffer.get_tensor_details() for buffer in model.create_input_buffers(i)]
    key = model.get_signature_by_index(0)["key"]
    return [*facts, model.get_output_tensor_details(key), model.get_output_buffer_requirements(0)]


def contents(buffer):
    details = buffer.get_tensor_details()
    return buffer.read(int(np.prod(details["shape"])), details["dtype"]).reshape(details["shape"])


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_models_are_described_alike(path):
    expected, actual = (described(m.CompiledModel.from_file(str(path))) for m in MODULES)
    assert actual == expected


@pytest.mark.parametrize("path", [p for p in PATHS if "_f" in p.name and "lyra" not in p.name])
def test_float_models_give_the_same(path):
    arrays, results = model_inputs(path, ulna.load(path).inputs), []
    for module in MODULES:
        model = module.CompiledModel.from_file(str(path))
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.write(array)
        model.run_by_index(0, inputs, outputs)
        results.append(list(map(contents, outputs)))
    assert_same(*results, 1e-4)


def test_a_resized_model_runs_by_name(module):
    options = module.Options(cpu_options=module.CpuOptions(num_threads=2))
    with module.CompiledModel.from_buffer(NEGATE, options=options) as model:
        [(key, names)] = model.get_signature_list().items()
        [x], [y] = names["inputs"], names["outputs"]
        model.resize_input_tensor_by_name(key, x, [2, 3])
        inputs = {x: model.create_input_buffer_by_name(key, x)}
        outputs = {y: model.create_output_buffer_by_name(key, y)}
        inputs[x].write(np.vstack([X, 2 * X]))
        model.run_by_name(key, inputs, outputs)
        assert_equal(contents(outputs[y]), -np.vstack([X, 2 * X]))


def test_host_memory_is_used_in_place_and_resizes_its_input(module):
    memory = np.zeros(64, np.float32)
    x, y = (memory[-memory.ctypes.data % 64 // 4 + at :][:3] for at in (0, 16))
    buffers = [[module.TensorBuffer.create_from_host_memory(array)] for array in (x, y)]
    x[:] = X
    graph = one_operator("NEG", [fed(X[0, :1], shapeSignature=[-1])], result(shape=[1]))
    module.CompiledModel.from_buffer(write(graph)).run_by_index(0, *buffers)
    assert_equal(y, -X[0])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda m, _: m.CompiledModel.from_file("absent.tflite"),
        lambda m, _: m.CompiledModel.from_buffer(b"x" * 100),
        lambda m, _: m.CompiledModel.from_buffer(NEGATE, m.HardwareAccelerator.NPU),
        lambda _, model: model.get_input_tensor_details("absent"),
        lambda _, model: model.resize_input_tensor(0, [1, 4]),
        lambda _, model: model.create_input_buffers(0)[0].write(np.zeros(4, np.float32)),
        lambda _, model: model.create_output_buffers(0)[0].read(4, np.float32),
        lambda _, model: model.run_by_index(0, [], model.create_output_buffers(0)),
    ],
)
def test_mistakes_raise_the_same(module, mistake):
    with pytest.raises(RuntimeError):
        mistake(module, module.CompiledModel.from_buffer(NEGATE))


def test_an_output_that_data_sizes_must_fit_its_buffer():
    graph = one_operator("WHERE", [fed(X[0] > 0)], result("int64", shape=(2, 1)))
    model = ulna.CompiledModel.from_buffer(write(graph))
    [x], [y] = model.create_input_buffers(0), model.create_output_buffers(0)
    x.write(X > 0)
    model.run_by_index(0, [x], [y])
    assert_equal(contents(y), np.int64([[0], [2]]))
    x.write(X != 0)
    with pytest.raises(RuntimeError, match="takes 24 bytes, and the buffer has 16"):
        model.run_by_index(0, [x], [y])

"""Scripts that run unchanged on LiteRT's Interpreter and on Ulna's, and must see the same."""

import functools
import os

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import ulna
from support import ROOT, model_inputs, model_names, relative_rms
from tflite_writer import (
    BUILTIN,
    Graph,
    Operator,
    constant,
    fed,
    one_operator,
    options,
    pack,
    result,
    to_schema,
    write,
)

ROWS = np.float32([[1, -2, 3], [-4, 5, 6]])


def assert_alike(ours, theirs, where="seen"):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_alike(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_alike(*pair, f"{where}[{i}]")
    elif isinstance(theirs, np.ndarray | np.floating) and theirs.dtype.kind == "f":
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert relative_rms(ours, theirs) < 1e-4, where
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, where, strict=True)
    else:
        assert ours == theirs, where


def on_both(script):
    """Makes a test of a generator that takes `Interpreter` and yields what it sees."""

    @functools.wraps(script)
    def test(Interpreter, **arguments):
        theirs = list(script(litert.Interpreter, **arguments))
        assert theirs
        assert_alike(list(script(Interpreter, **arguments)), theirs)

    return pytest.mark.parametrize("Interpreter", [ulna.Interpreter], ids=["ulna"])(test)


def outcome(function, *args, **kwargs):
    """What the call returns, or the type of what it raises."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error)


def dense(signature=None):
    """Tensors 0 to 4 are the input, the weights, the bias, the product and the output."""
    x, product = fed(ROWS[:1], shapeSignature=[-1, 3]), result(shape=(1, 2))
    layer = Operator("FULLY_CONNECTED", [x, ROWS, [0.5, 1.0]], product, options("FullyConnected"))
    return Graph([layer, Operator("TANH", [product], result(shape=(1, 2)))], signature=signature)


def run(interpreter, *arrays):
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def noise(interpreter):
    rng = np.random.default_rng(0)
    return [
        (rng.random(d["shape"]) * 2).astype(d["dtype"]) for d in interpreter.get_input_details()
    ]


# ---- Scripts ----


@on_both
def test_making_one(Interpreter, tmp_path):
    content, path = write(dense()), tmp_path / "dense.tflite"
    path.write_bytes(content)
    for made in (
        Interpreter(path),
        Interpreter(str(path), num_threads=2),
        Interpreter(None, content),
    ):
        made.allocate_tensors()
        yield run(made, ROWS[:1] / 9)
    yield outcome(Interpreter)
    yield outcome(Interpreter, path, content)
    yield outcome(Interpreter, tmp_path / "absent.tflite")
    yield outcome(Interpreter, model_content=b"not a model at all")
    yield outcome(Interpreter, path, num_threads=0)
    yield outcome(Interpreter, path, num_threads=1.5)
    yield outcome(Interpreter, path, experimental_op_resolver_type=2)
    unknown = write(one_operator("NoSuchOperator", [fed(ROWS)], result()))
    yield outcome(lambda: Interpreter(model_content=unknown).allocate_tensors())


@on_both
def test_calls_out_of_order_or_with_bad_values(Interpreter):
    it, x = Interpreter(model_content=write(dense())), ROWS[:1]
    yield outcome(it.set_tensor, 0, x), outcome(it.get_tensor, 4), outcome(it.tensor(0))
    yield outcome(it.invoke), it.reset_all_variables(), it.get_tensor(1)
    yield it.allocate_tensors()
    for value in (x.astype(float), x[0], ROWS, x.tolist(), None, "text", x.astype(">f4")):
        yield outcome(it.set_tensor, 0, value)
    for index in (-1, 5, "0"):
        yield outcome(it.set_tensor, index, x), outcome(it.get_tensor, index)
    yield outcome(it.get_tensor, 3), outcome(it.get_tensor, 0, 1), outcome(it.get_tensor_details, 1)
    it.set_tensor(np.int64(0), ROWS.T.copy().T[1:])
    yield it.get_tensor(np.int32(0))


@on_both
def test_values_are_copied_both_ways(Interpreter):
    it, x = Interpreter(model_content=write(dense())), ROWS[:1] / 9
    it.allocate_tensors()
    it.set_tensor(0, x)
    x[:] = 0
    it.invoke()
    first = it.get_tensor(4)
    yield run(it, x), first
    it.get_tensor(1)[:] = it.get_input_details()[0]["shape"][:] = 7
    yield it.get_tensor(1), it.get_input_details()


@on_both
def test_resizing(Interpreter):
    it = Interpreter(model_content=write(dense()))
    it.allocate_tensors()
    for bad in ([2, 4], True), ([3], True), ([-1, 3],), ([[1, 3]],):
        yield outcome(it.resize_tensor_input, 0, *bad)
    yield outcome(it.resize_tensor_input, 9, [1]), outcome(it.resize_tensor_input, 1, [1])
    for rows in (2, 0, 1):
        it.resize_tensor_input(0, (rows, 3), strict=True)
        yield it.get_input_details(), it.get_output_details(), outcome(it.invoke)
        it.allocate_tensors()
        yield it.get_output_details(), run(it, ROWS[:rows] / 9)
    it.resize_tensor_input(0, [1, 3])
    it.allocate_tensors()
    yield it.get_tensor(0), outcome(it.invoke)
    it.resize_tensor_input(0, [1, 4])
    yield outcome(it.allocate_tensors)


@on_both
def test_views(Interpreter):
    it = Interpreter(model_content=write(dense()))
    x, y = it.tensor(0), it.tensor(4)
    it.allocate_tensors()
    for value in (0.1, -0.2):
        x().fill(value)
        it.invoke()
        yield y().copy(), it.tensor(1)().copy()
    row = y()[0]
    yield outcome(it.invoke), outcome(it.allocate_tensors)
    yield outcome(it.resize_tensor_input, 0, [2, 3])
    del row
    it.resize_tensor_input(0, [2, 3])
    it.allocate_tensors()
    x()[:] = ROWS / 9
    it.invoke()
    yield y().copy()


@on_both
def test_preserved_tensors(Interpreter):
    it = Interpreter(
        model_content=write(dense()),
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=BUILTIN,
    )
    it.resize_tensor_input(0, [2, 3])
    it.allocate_tensors()
    yield run(it, ROWS / 9), it.get_tensor_details()[:5], [it.get_tensor(i) for i in range(5)]


@on_both
def test_signatures(Interpreter):
    a, b = fed(ROWS), fed(np.float32(2))
    other = Graph([Operator("SUB", [a, b], result(), options("Sub"))], signature="another")
    first = dense("first")
    first.called = (other,)
    it = Interpreter(model_content=write(first))
    yield it.get_signature_list(), it.num_subgraphs(), it.get_tensor_details(1)
    yield outcome(it.get_signature_runner), outcome(it.get_signature_runner, "third")
    product, difference = map(it.get_signature_runner, ("first", "another"))
    yield product(in0=ROWS / 9), difference(in1=np.float32(1), in0=ROWS[:1])
    yield difference.get_input_details(), difference.get_output_details()
    yield it.get_tensor(4), it.get_tensor(2, 1), it.get_input_details()
    yield outcome(product), outcome(product, x=ROWS), outcome(product, in0=ROWS.astype(float))
    yield Interpreter(model_content=write(dense("only"))).get_signature_runner()(in0=ROWS / 9)


@on_both
def test_scalars_and_shapes_that_depend_on_data(Interpreter):
    count, found = fed(np.int32(0)), result("int32", shape=[1], shapeSignature=[-1])
    steps = Operator("RANGE", [0, count, 1], found)
    total = Operator("SUM", [found, [0]], result("int32"), options("Reducer"))
    it = Interpreter(
        model_content=write(Graph([steps, total], outputs=[found, *total.outputs, count]))
    )
    it.allocate_tensors()
    for value in (3, 9, 1):
        yield run(it, np.int32(value)), it.get_output_details()


@on_both
def test_quantised_packed_and_sparse_constants(Interpreter):
    values = np.arange(128).reshape(2, 64) % 4 - 2
    for weights in (
        constant(values.astype("int8"), ([0.5, 2], 0, 0)),
        constant(values * 3, (0.5, 0), "int4"),
        constant(values, (0.5, 0), "int2"),
        constant(values, (constant(np.ones((2, 2), "float16")), 32), "int4"),
    ):
        operands = [fed(np.ones((1, 64), "float32")), weights, None]
        graph = one_operator("FULLY_CONNECTED", operands, result(), options("FullyConnected"))
        it = Interpreter(model_content=write(graph))
        yield it.get_tensor_details(), it.get_tensor(1)
    model = to_schema(one_operator("DENSIFY", [constant(np.float32([5, 6, 7]))], result()))
    listed = schema.Uint8VectorT([0, 2, 3]), schema.Int32VectorT([0, 3, 1])
    levels = (
        schema.DimensionMetadataT(0, 2),
        schema.DimensionMetadataT(1, 0, 3, listed[0], 1, listed[1]),
    )
    sparse = model.subgraphs[0].tensors[0]
    sparse.shape, sparse.sparsity = [2, 4], schema.SparsityParametersT([0, 1], [], list(levels))
    it = Interpreter(model_content=pack(model))
    yield it.get_tensor_details(), it.get_tensor(0)


@pytest.mark.parametrize("name", ["mnist_lstm_f32.tflite", "wakeword_okay_nabu_stateful_i8.tflite"])
@on_both
def test_what_resets_state(Interpreter, models, name):
    """Resetting clears an LSTM's variable tensors, and leaves the variables that operators name."""
    it, untouched = Interpreter(models / name), Interpreter(models / name)
    it.allocate_tensors()
    untouched.allocate_tensors()
    x = [(np.random.default_rng(1).random(a.shape) * 99).astype(a.dtype) for a in noise(it)]
    if x[0].dtype.kind == "f":
        x[0] /= 999
    history = [run(untouched, *x)[0] for _ in range(4)]
    for step, between in enumerate((it.allocate_tensors,) * 3 + (it.reset_all_variables,)):
        between()
        output = run(it, *x)[0]
        yield np.array_equal(output, history[step]), step and np.array_equal(output, history[0])


LOADED_BY_LITERT = [name for name in model_names("*.tflite") if name != "person_detect_i8.tflite"]


@pytest.mark.parametrize("name", LOADED_BY_LITERT)
@on_both
def test_details_of_real_models(Interpreter, models, name):
    it = Interpreter(models / name)
    yield it.get_signature_list(), it.get_input_details(), it.get_output_details()
    yield [it.get_tensor_details(i) for i in range(it.num_subgraphs())]
    for runner in map(it.get_signature_runner, it.get_signature_list()):
        yield runner.get_input_details(), runner.get_output_details()
    runner = None  # which LiteRT counts as a view
    arrays = model_inputs(models / name, ulna.load(models / name, threads=1).inputs)
    for details, array in zip(it.get_input_details(), arrays, strict=True):
        it.resize_tensor_input(details["index"], array.shape)
    it.allocate_tensors()
    outputs = run(it, *arrays)
    yield it.get_output_details()
    yield outputs if name.endswith(("f32.tflite", "f16.tflite")) else [o.shape for o in outputs]


# ---- Ulna's alone ----


def test_it_is_the_model_that_load_gives():
    path = ROOT / "examples" / "shapes.tflite"
    for more in ({}, {"backends": "CpuRef"}, {"experimental_preserve_all_tensors": True}):
        it = ulna.Interpreter(path, **more)
        it.allocate_tensors()
        assert_alike(run(it, *noise(it)), ulna.load(path).run(*noise(it)))


def test_refusals_name_their_cause():
    content = write(dense())
    with pytest.raises(ValueError, match="takes no delegates"):
        ulna.Interpreter(model_content=content, experimental_delegates=[object()])
    with pytest.raises(ValueError, match="takes TFLite models"):
        ulna.Interpreter(model_content=ulna.Network.load(content).to_bytes())
    it = ulna.Interpreter(model_content=content, runtime=ulna.Runtime(1))
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        it.get_tensor(3)
    with pytest.raises(ValueError, match="is a constant"):
        it.set_tensor(1, ROWS)
    with pytest.raises(ValueError, match="read-only"):
        it.tensor(1)()[0] = 0


def test_a_large_file_may_be_removed_and_is_not_misread_once_overwritten(tmp_path):
    path, ones = tmp_path / "large.tflite", np.ones(300_000, np.float32)
    content = write(one_operator("ADD", [fed(ones), ones], result(), options("Add")))
    path.write_bytes(content)
    removed = ulna.Interpreter(path)
    os.remove(path)
    path.write_bytes(content)
    overwritten = ulna.Interpreter(path)
    path.write_bytes(b"short")
    np.testing.assert_array_equal(removed.get_tensor(1), ones)
    with pytest.raises(OSError, match="overwritten"):
        overwritten.get_tensor(1)
    overwritten.allocate_tensors()
    np.testing.assert_array_equal(run(overwritten, ones), [2 * ones])


def test_a_large_file_is_opened_on_demand_where_holding_it_would_lock_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ulna._source, "_HOLDS_FILES_OPEN", False)
    path, ones = tmp_path / "large.tflite", np.ones(300_000, np.float32)
    path.write_bytes(write(one_operator("ADD", [fed(ones), ones], result(), options("Add"))))
    interpreter = ulna.Interpreter(path)
    np.testing.assert_array_equal(interpreter.get_tensor(1), ones)
    os.remove(path)
    with pytest.raises(OSError, match="load it again"):
        interpreter.get_tensor(1)
    interpreter.allocate_tensors()
    np.testing.assert_array_equal(run(interpreter, ones), [2 * ones])

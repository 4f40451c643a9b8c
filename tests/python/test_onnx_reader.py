"""How ONNX files store things, and files that are malformed."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ulna
from onnx_writer import load, parse
from support import scaled
from test_limits import onnx_doubling, onnx_nested

W = np.arange(300, dtype=np.float32)
ADD = "g (float[300] x) => (float[300] y) { y = Add(x, w) }"


def constant_model(tensor):
    model = parse("g () => () { y = Identity(w) }")
    model.graph.output.add(name="y")
    model.graph.initializer.append(tensor)
    return model


# ---- Storage ----


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "bool", *INTEGERS])
def test_values_in_lists(dtype):
    array = np.array([[0, 1, -3], [100, -128, 7]]).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    (y,) = load(constant_model(helper.make_tensor("w", kind, array.shape, array.ravel()))).run()
    np.testing.assert_array_equal(y, array, strict=True)


@pytest.mark.parametrize("shift", range(4))
def test_raw_data_at_any_alignment(shift, backends):
    model = parse(ADD, w=W)
    model.producer_name = "p" * shift
    np.testing.assert_array_equal(load(model, backends=backends).run(W)[0], 2 * W)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("g () => (float[2, 3] y) { y = Neg(w) }")
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert load(model).run()[0].tolist() == [[0, -7, 0], [0, 0, -8]]


def test_ports():
    model = load(
        parse(
            """g (float[batch, 300] x, float[300] w) => (float[batch, 300] y, float[?, ?] same,
                                                         float[?, ?] x, float[300] w) {
                y = Add(x, w)  same = Identity(y) }""",
            w=W,
        )
    )
    assert [(port.name, port.shape) for port in model.inputs] == [("x", (None, 300))]
    assert [port.name for port in model.outputs] == ["y", "same", "x", "w"]
    x = np.ones((2, 300), np.float32)
    for actual, expected in zip(model.run(x), [x + W, x + W, x, W], strict=True):
        np.testing.assert_array_equal(actual, expected)


# ---- External data ----


def save_external(folder, location, **entries):
    model = parse(ADD, w=W)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_in_a_subfolder_at_an_offset(tmp_path, monkeypatch):
    save_external(tmp_path, "parts/w.bin", offset=3, length=W.nbytes)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w.bin").write_bytes(b"abc" + W.tobytes() + b"tail")
    monkeypatch.chdir(tmp_path)
    model = ulna.load("model.onnx")
    (tmp_path / "parts/w.bin").write_bytes(b"")
    np.testing.assert_array_equal(model.run(W)[0], 2 * W)


def test_external_data_linked_as_in_the_hugging_face_cache(tmp_path):
    blob = save_external(tmp_path / "blobs", "w.bin").rename(tmp_path / "blobs/1a")
    blob.with_name("2b").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "w.bin").symlink_to("../../blobs/2b")
    np.testing.assert_array_equal(ulna.load(snapshot / "model.onnx").run(W)[0], 2 * W)


@pytest.mark.parametrize(
    "location", ["../model2/w.bin", "sub/../../model2/w.bin", "{outside}", "link", "linked/w.bin"]
)
def test_external_data_stays_in_the_folder(tmp_path, location):
    outside = tmp_path / "model2/w.bin"
    outside.parent.mkdir()
    outside.write_bytes(W.tobytes())
    path = save_external(tmp_path / "model", location.format(outside=outside))
    path.with_name("sub").mkdir()
    path.with_name("link").symlink_to(outside)
    path.with_name("linked").symlink_to(outside.parent)
    with pytest.raises(ulna.ModelError, match="outside the model's folder"):
        ulna.load(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, "external data 'gone.bin': cannot open"),
        ("", {}, "folder"),
        ("w.bin", {"offset": 4}, "past the end"),
        ("w.bin", {"offset": 2**70}, "past the end"),
        ("w.bin", {"offset": -4}, "not a number"),
        ("w.bin", {"length": 8}, "needs 1200 bytes"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises((ulna.Error, OSError), match=message):
        ulna.load(save_external(tmp_path, location, **entries))


def test_bytes_have_no_external_data(tmp_path):
    with pytest.raises(ulna.Error, match="loaded from its file"):
        ulna.load(save_external(tmp_path, "w.bin").read_bytes())


# ---- Malformed and unsupported files ----


def test_all_missing_operators_are_named_at_once():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = Foo(x)  b = Foo(a)  s = Optional(b)  z = ai.onnx.ml.ZipMap(x)
        y = If(c) <then_branch = t () => (float[2] p) { p = local.F(x) },
                   else_branch = e () => (float[2] q) { q = vendor.Bar(x) }>
    }
    <domain: "local", opset_import: ["": 21]> F(a) => (b) { b = Baz(a) }""")
    names = r"Foo, Optional \(optional.*ai.onnx.ml.ZipMap \(.*, Baz, vendor.Bar$"
    with pytest.raises(ulna.UnsupportedError, match=f"5 operators that Ulna lacks: {names}"):
        load(model)


@pytest.mark.parametrize(
    ("graph", "opset", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Reshape<shape=[2]>(x) }", 4, "input 1 is missing"),
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", 99, "opset 99"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 21, "input 'x': type string"),
        ("(seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }", 21, "type sequence"),
        ("(float[1,1,1,1,1,1,1,1,1] x) => (float y) { y = Relu(x) }", 21, "rank is over"),
        ("(float[2] x) => (float[2] y) { y = Relu(z) }", 21, "node gives 'z'"),
        ("(float[2] x) => (float[2] y) { y = Add(x, y) }", 21, "cycle: 'y'"),
        ("(float[2] x) => (float[2] y) { y = Relu(z)  z = Abs(y) }", 21, "cycle: 'y'"),
        ("(float[2] x) => (float[2] y) { z = Relu(x) }", 21, "node gives 'y'"),
        ("(float[2] x) => (float[2] y) { y = Add(x) }", 21, "input 1 is missing"),
        ("(float[2] x) => (float[2] y) { y = Relu(x, x) }", 21, "takes at most 1"),
        ("(float[2] x) => (float[2] y) { y = Concat(x) }", 21, "'axis' is missing"),
        ("(float[2] x) => (float[2] y) { y = Softmax<axis=1.0>(x) }", 21, "wrong type"),
        ("(float[2] x) => (float[2] y) { y = Softmax<axis=4294967296>(x) }", 21, "out of range"),
        ("(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", 21, "Add node 'y'"),
        ('(float[2] x) => (float y) { y = Einsum<equation="ij">(x) }', 21, "does not fit"),
        ('(float[2] x) => (float y) { y = Einsum<equation="i->j">(x) }', 21, "no input has"),
    ],
)
def test_bad_graphs(graph, opset, message):
    with pytest.raises(ulna.Error, match=message):
        load(parse(f"g {graph}", opset))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": b"12345678"}, "needs 12 bytes, and it has 8"),
        ({"dims": [3], "float_data": [1]}, "needs 3 values, and it has 1"),
        ({"dims": [2**35]}, "needs 34359738368 values"),
        ({"dims": [2**40, 2**40]}, "over the limit"),
        ({"dims": [-1]}, "negative"),
        ({"data_type": 0}, "no element type"),
        ({"data_type": 99}, "element type 99"),
        ({"data_type": TensorProto.BOOL, "raw_data": b"\2"}, "not a bool"),
    ],
)
def test_bad_tensors(fields, message):
    tensor = TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(ulna.Error, match=f"tensor 'w': .*{message}"):
        load(constant_model(tensor))


def test_deep_nesting_is_refused():
    with pytest.raises(ulna.LimitError, match="nested"):
        ulna.load(onnx_nested())


def test_a_function_that_calls_itself_is_refused():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F(a) => (b) { b = local.F(a) }""")
    with pytest.raises(ulna.LimitError, match="nested"):
        load(model)


def test_functions_that_double_their_calls_are_refused():
    with pytest.raises(ulna.LimitError, match="too many nodes"):
        ulna.load(onnx_doubling(28, "b = Identity(a)"))


@pytest.mark.parametrize("count", [7, 3000])
def test_the_forms_for_many_open_ranks_are_bounded(count):
    """Each input multiplies them by nine. With seven, they would take over 5 GB."""
    names = [f"x{i}" for i in range(count)]
    ports = ", ".join(f"uint8[] {name}" for name in names)
    operands = ", ".join(f"{name}, s, z" for name in names)
    model = parse(
        f"""g ({ports}, float[3] s) => (uint8[] y) {{
        y = com.microsoft.QLinearConcat<axis=0>(s, z, {operands}) }}""",
        z=np.zeros(3, np.uint8),
    )
    with pytest.raises(ulna.LimitError, match="far more"):
        load(model)


def varied_model():
    return parse(
        """g (float[1, 2, 4, 4] x, bool c) => (float[?] y) {
        a = Conv<pads=[1, 1, 1, 1], strides=[1, 1]>(x, w)
        b = MaxPool<kernel_shape=[2, 2]>(a)
        q = QuantizeLinear(b, scale)  r = DequantizeLinear(q, scale)
        e = Einsum<equation="abcd,abed->ce">(r, b)
        y = If(c) <then_branch = t () => (float[?] p) { p = Flatten(e) },
                   else_branch = e () => (float[?] s) { s = Softmax<axis=0>(e) }>
    }""",
        w=np.ones((1, 2, 3, 3), np.float32),
        scale=np.float32(0.5),
    ).SerializeToString()


def test_a_file_cut_short_says_so():
    data = varied_model()
    end_of_graph = data.index(onnx.load_from_string(data).opset_import[0].SerializeToString(), -60)
    for size in range(4, end_of_graph):
        with pytest.raises(ulna.ModelError, match="cut short"):
            ulna.load(data[:size], threads=1)


def test_damaged_files_load_or_give_an_error(rng):
    data, loaded = varied_model(), 0
    for _ in range(scaled(3000)):
        damaged = bytearray(data)
        for place in rng.integers(len(data), size=rng.integers(1, 3)):
            damaged[place] = rng.choice([0, 1, 2, 3, 7, 0x7F, 0xFF, rng.integers(256)])
        with contextlib.suppress(ulna.Error):
            ulna.load(damaged, threads=1)
            loaded += 1
    assert loaded
